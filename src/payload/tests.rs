//! Whatever is written from shared fields is what would have been written from the whole message.

use bytes::{Buf, Bytes};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message as _;

use super::values::{check_json, check_protobuf, check_tree};
use super::*;
use crate::proto::part::Content;
use crate::proto::{Artifact, DelegateRequest, Delegation, Outcome, Part};

fn delegation(text: String, parts: Vec<Part>) -> Delegation {
    let artifacts = vec![Artifact { parts, ..Artifact::default() }];
    let outcome = Outcome { text, artifacts, task_id: "t".into(), ..Outcome::default() };
    Delegation { id: "d".into(), outcome: Some(outcome), detached: true, ..Delegation::default() }
}

fn text() -> impl Strategy<Value = String> {
    ("[a\"\\\\\n\t\u{1}\u{8}\u{7f}é🙂]{1,7}", prop_oneof![Just(0), LARGE - 2..LARGE + 2])
        .prop_map(|(unit, size)| unit.repeat(size / unit.len() + 1))
}

fn part() -> impl Strategy<Value = Part> {
    (text(), 0..5).prop_map(|(text, kind)| match kind {
        0 => Part::text(text),
        1 => Part { content: Some(Content::Raw(text.into())), ..Part::default() },
        2 => Part::data(format!("{{\r\n\"a\":{}}}", serde_json::json!(text))),
        3 => Part::data(serde_json::json!([text]).to_string()),
        _ => Part::data(format!("{{{text}")),
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::with_cases(40) })]

    #[test]
    fn pieces_add_up_to_the_whole_message(text in text(), parts in prop::collection::vec(part(), 0..4)) {
        let whole = delegation(text, parts);
        let mut rest = whole.clone();
        let large = LargeFields::of(&mut rest);

        let pieces = large.fill_json(serde_json::to_vec(&rest).unwrap().into());
        let expected = serde_json::to_vec(&whole).unwrap();
        prop_assert_eq!(pieces.size(), expected.len());
        prop_assert!(pieces.collect::<Vec<_>>().concat() == expected);

        let encoded = large.encode(&rest);
        prop_assert!(encoded.clone().into_vec() == whole.encode_to_vec());
        let restored = Shared { message: rest, large }.into_whole();
        prop_assert!(restored == whole);

        let (mut stored, mut read, mut large) = (Rope::from(encoded.into_bytes()), Rope::default(), LargeFields::default());
        std::iter::from_fn(|| stored.pop(9999)).for_each(|piece| read.push(piece));
        let rest = Delegation::decode(large.take_encoded(read, Delegation::field).unwrap()).unwrap();
        prop_assert!(large.fill_json(serde_json::to_vec(&rest).unwrap().into()).into_vec() == expected);
        let restored = Shared { message: rest, large }.into_whole();
        prop_assert!(restored == whole);
    }
}

#[test]
fn a_text_that_a_message_has_twice_is_held_once() {
    let text = "x".repeat(10 * LARGE);
    let mut message = delegation(text.clone(), vec![Part::text(&text)]);
    let large = LargeFields::of(&mut message);
    let (encoded, pieces) = (large.encode(&message), large.fill_json(serde_json::to_vec(&message).unwrap().into()));
    let mut read = LargeFields::default();
    read.take_encoded(encoded.clone().into_bytes().into(), Delegation::field).unwrap();
    assert_eq!(read.footprint(), text.len());
    assert!(message.encoded_len() < 200 && encoded.len() > 2 * text.len());
    assert!(encoded.footprint().max(pieces.footprint()) < text.len() + 200);
    assert!(pieces.map(|piece| piece.len()).max() < Some(2 * LARGE));
}

#[test]
fn a_rope_reads_as_its_pieces_joined() {
    let mut rope = Rope::default();
    ["ab", "", "cde", "f"].into_iter().for_each(|piece| rope.push(Bytes::from(piece)));
    assert_eq!((rope.get_u8(), rope.copy_to_bytes(3), rope.len()), (b'a', "bcd".into(), 2));
    assert_eq!([rope.pop(9), rope.pop(9), rope.pop(9)], [Some("e".into()), Some("f".into()), None]);
}

#[test]
fn values_are_limited_only_where_they_are_decoded() {
    let many = |item: &str| format!("[{}{item}]", format!("{item},").repeat(300_000));
    let decodes = |json: String| check_json("it", json.as_bytes()).is_ok();
    assert!(!decodes(format!(r#"{{"parts":{}}}"#, many("{}"))));
    assert!(!decodes(format!(r#"{{"metadata":{{"a":1}},"text":"\"data\":","parts":{}}}"#, many("{}"))));
    assert!(decodes(format!(r#"{{"parts":[{{"data":{{"rows":{}}}}}]}}"#, many("{}"))));
    assert!(decodes(format!(r#"{{"text":"{}"}}"#, many("{}"))));
    assert!(check_tree("it", format!(r#"{{"data":{}}}"#, many("{}")).as_bytes()).is_err());
    assert!(check_tree("it", many("1").as_bytes()).is_ok());
}

#[test]
fn a_protobuf_message_may_have_many_parts_but_not_endless_empty_ones() {
    let decodes = |count| {
        let request = DelegateRequest { parts: vec![Part::default(); count], ..DelegateRequest::default() };
        check_protobuf("it", &request.encode_to_vec(), DelegateRequest::field).is_ok()
    };
    assert!(decodes(150_000) && !decodes(300_000));
}

#[test]
fn a_repeated_field_is_collected_once_wherever_the_pieces_end_and_damage_is_left_as_it_is() {
    let text: String = (0..LARGE).map(|number| number.to_string()).collect();
    let almost = format!("{}!", &text[..text.len() - 1]);
    let encoded =
        delegation(text.clone(), vec![Part::text(&text), Part::text("short"), Part::text(&text)]).encode_to_vec();
    let unlike = delegation(text.clone(), vec![Part::text(almost)]).encode_to_vec();
    let damaged = [&encoded[..1], &[0xFF; 20], &encoded].concat();
    for size in [1, 7, 4096, usize::MAX] {
        let collect = |bytes: &[u8]| {
            let mut collector = Collector::new(Delegation::field);
            bytes.chunks(size).for_each(|piece| collector.push(piece));
            let footprint = collector.footprint();
            assert!(collector.finish().into_vec() == bytes);
            footprint
        };
        assert_eq!(collect(&encoded), encoded.len() - 2 * text.len());
        for bytes in [&unlike[..], &damaged, &encoded[..encoded.len() / 2]] {
            collect(bytes);
        }
    }
}
