//! How listings are spelled in Valkey: a sorted set of places for each value of each label.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::journal::durable::EncodedRecord;
use crate::journal::{Filter, Position};

const ALL: &str = "all";

/// Agents and callers choose some values, so a digest keeps the name short and free of spaces. adopt.lua, which has no
/// such digest, names the indexes of traces and ids too.
fn name((kind, value): &(&str, String)) -> String {
    if *kind == "trace_id" && is_hex(value) {
        return format!("{kind}:{value}");
    }
    format!("{kind}:{}", BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, value.as_bytes()).as_ref()[..18]))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The index of the ids that begin as this does. Most ids begin with the time, so it holds about a minute's.
fn of_id(id: &str) -> Option<String> {
    id.get(..8).filter(|start| is_hex(start)).map(|start| format!("id:{start}"))
}

/// The indexes that hold a record, with spaces between.
pub(super) fn of_record(EncodedRecord { id, facets, has_asked, .. }: &EncodedRecord) -> String {
    let asked = has_asked.then(|| "questions".to_owned());
    facets.iter().map(name).chain([ALL.to_owned()]).chain(of_id(id)).chain(asked).collect::<Vec<_>>().join(" ")
}

/// The indexes that a record must be in to match.
pub(super) fn of_filter(filter: &Filter) -> Vec<String> {
    filter.facets().iter().map(name).chain([ALL.to_owned()]).chain(of_id(&filter.id_prefix)).collect()
}

/// Text that sorts as the position does.
pub(super) fn place(position: &Position) -> String {
    format!("{:016x}{}", (position.micros ^ i64::MIN).cast_unsigned(), position.id)
}

pub(super) fn position(place: &str) -> Option<Position> {
    let (time, id) = place.split_at_checked(16)?;
    Some(Position { micros: u64::from_str_radix(time, 16).ok()?.cast_signed() ^ i64::MIN, id: id.to_owned() })
}
