//! How listings are spelled in Valkey: a sorted set of places for each value of each label.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::journal::durable::{EncodedRecord, LABELS};
use crate::journal::{Filter, Position};

const ALL: &str = "all";

/// Agents choose some values, so a digest keeps the name short and free of spaces.
fn name(label: &str, value: &str) -> String {
    format!("{label}:{}", BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, value.as_bytes()).as_ref()[..18]))
}

/// The indexes that hold a record, with spaces between.
pub(super) fn of_record(EncodedRecord { labels, has_asked, .. }: &EncodedRecord) -> String {
    // Only the empty caller can be asked for.
    let set = LABELS.iter().zip(labels).filter(|(label, value)| !value.is_empty() || **label == "caller");
    let asked = has_asked.then(|| "questions".to_owned());
    set.map(|(label, value)| name(label, value)).chain([ALL.to_owned()]).chain(asked).collect::<Vec<_>>().join(" ")
}

/// The indexes that a record must be in to match.
pub(super) fn of_filter(filter: &Filter) -> Vec<String> {
    let set = LABELS.iter().zip(filter.labels()).filter_map(|(label, value)| Some(name(label, value?)));
    set.chain([ALL.to_owned()]).collect()
}

/// Text that sorts as the position does.
pub(super) fn place(position: &Position) -> String {
    format!("{:016x}{}", (position.micros ^ i64::MIN).cast_unsigned(), position.id)
}

pub(super) fn position(place: &str) -> Option<Position> {
    let (time, id) = place.split_at_checked(16)?;
    Some(Position { micros: u64::from_str_radix(time, 16).ok()?.cast_signed() ^ i64::MIN, id: id.to_owned() })
}
