//! Searches, and erasures.

use crate::journal::tests::*;
use crate::journal::{Redaction, words_in};
use crate::proto::event::Kind;
use crate::proto::{Activity, DelegateRequest, Lane};

fn described(number: u32) -> Record {
    let id = format!("{:08x}-{number}", number % 4);
    let answer = ["A red fox.", "A RED hen", "a blue fox"][number as usize % 3];
    let mut record = if number.is_multiple_of(5) { running(&id) } else { ended(&id, answer) };
    let it = &mut record.delegation;
    // Several share each microsecond.
    it.create_time = Some(Timestamp { seconds: 1_700_000_000, nanos: (number * 7 % 9 * 1000) as i32 });
    it.request =
        Some(DelegateRequest { text: format!("{} find{}", "padding ".repeat(200), number % 2), ..Default::default() });
    (it.user, it.trace_id) = (format!("user {}", number % 7), format!("{:032x}", number % 11));
    it.labels.insert("team".into(), (number % 2).to_string());
    (it.context_id, record.caller) = ((number % 2).to_string(), (number % 3).to_string());
    record
}

/// It is tried until the store's sweep has had the time to index what has ended.
pub(crate) async fn any_mix_of_filters_finds_what_a_plain_reading_finds(store: &dyn Store) {
    let mut records: Vec<_> = (0..60).map(described).collect();
    for record in &records {
        assert_eq!(store.create(record, &Batch::default()).await, Ok(None));
    }
    records.sort_by_key(|record| std::cmp::Reverse(record.position()));
    let changes: [fn(&mut Filter); 9] = [
        |it| it.words.extend(words_in("fox")),
        |it| it.words.extend(words_in("Red find1")),
        |it| it.user = "user 3".into(),
        |it| it.trace_id = format!("{:032x}", 2),
        |it| _ = it.tags.insert("team".into(), "1".into()),
        |it| it.since = Some(NOW + 3),
        |it| it.id_prefix = "00000001-".into(),
        |it| (it.caller, it.state) = (Some("1".into()), State::Completed.into()),
        |it| it.context_id = "1".into(),
    ];
    for pause in [0, 2500] {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        for (first, second) in
            changes.iter().enumerate().flat_map(|(at, first)| changes[at..].iter().map(move |it| (first, it)))
        {
            let mut filter = Filter { limit: 4, ..Filter::default() };
            first(&mut filter);
            second(&mut filter);
            let expected: Vec<_> = records.iter().filter(|record| filter.matches(record)).map(Record::id).collect();
            let mut found = Vec::new();
            while let page = store.list(&filter).await.unwrap()
                && let Some(last) = page.last()
            {
                filter.before = Some(last.position());
                found.extend(page.into_iter().map(|record| record.delegation.id));
            }
            assert_eq!(found, expected, "{filter:?}");
        }
    }
    let rare = Filter { words: words_in("hen find1"), user: "user 1".into(), ..Filter::default() };
    assert_eq!(listed(store, rare).await, ["00000001-1", "00000003-43"]);
}

pub(crate) async fn an_erasure_takes_only_what_has_ended_and_keeps_a_request_id_used(store: &dyn Store) {
    let named = Record { fingerprint: b"digest".to_vec(), ..ended("named", "secret") };
    for record in [&running("running"), &ended("plain", "secret"), &named] {
        assert_eq!(store.create(record, &Batch::of(&events(1..=2))).await, Ok(None));
        store.set_note(record.id(), "note", Some("secret".into())).await.unwrap();
    }
    for (id, is_erased) in [("running", false), ("plain", true), ("named", true), ("named", true), ("unknown", true)] {
        assert_eq!(store.erase(id).await, Ok(is_erased), "{id}");
    }
    assert_eq!(store.scrub().await, Ok(()));
    assert_eq!(listed(store, Filter::default()).await, ["running"]);
    assert_eq!((store.get("plain").await, store.notes("named").await), (Ok(None), Ok(vec![])));
    assert_eq!(store.read("named", 0, false).await.unwrap_err().reason(), Reason::EventsNotKept);
    let left = store.create(&named, &Batch::default()).await.unwrap().unwrap();
    assert!(left.is_erased() && left.delegation.outcome.is_none());
}

pub(crate) async fn a_redaction_empties_one_lane_of_running_work_and_keeps_every_number(store: &dyn Store) {
    let said = |sequence, lane: &str| Event {
        sequence,
        lane_id: lane.into(),
        activities: vec![Activity::default(); 9000],
        ..Event::default()
    };
    let report = |sequence, state: State| {
        let lane = Lane { id: "a/x".into(), state: state.into(), ..Lane::default() };
        Event { sequence, lane_id: lane.id.clone(), kind: Some(Kind::Lane(lane)), ..Event::default() }
    };
    begin(store, "top").await;
    let mut expected = events(1..=1);
    for sequence in 2..=60 {
        let lane = ["a/x", "a/x/tool", "a", "a/xy"][sequence as usize % 4];
        let event = if sequence == 2 { report(2, State::Working) } else { said(sequence, lane) };
        add(store, "top", std::slice::from_ref(&event), None).await;
        expected.push(if sequence % 4 < 2 { Event { activities: vec![], ..event } } else { event });
    }
    let mut redaction = Redaction::of("x");
    assert_eq!((store.redact("top", &mut redaction).await, redaction.expects_more()), (Ok(()), true));

    expected.push(report(61, State::Completed));
    add(store, "top", &expected[60..], Some(&ended("top", ""))).await;
    assert_eq!((store.redact("top", &mut redaction).await, redaction.expects_more()), (Ok(()), false));
    assert!(follow(store, "top", 0).await == expected && follow(store, "top", 33).await == expected[33..]);
    assert_eq!(store.redact("unknown", &mut redaction).await, Ok(()));
}
