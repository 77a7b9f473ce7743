//! Whatever a store gives back is read as it is, or found to be damaged.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use bytes::Bytes;
use prost::Message;

use super::batch::{self, Run};
use super::{Batch, Record, words_in};
use crate::agents::Route;
use crate::error::Reason;
use crate::payload::Rope;

/// The input is tried as a record, and as a run of events.
pub fn stored(input: &[u8]) {
    if let Ok(record) = Record::decode(input) {
        check_record(record);
    }
    let run = Run::from(Rope::from(Bytes::copy_from_slice(input)));
    for after in 0..3 {
        match batch::page("d", after, vec![run.clone(), run.clone()], 3, true) {
            Ok(page) => check_events(page.events, after),
            Err(error) => assert!([Reason::JournalDamaged, Reason::EventsNotKept].contains(&error.reason()), "{error}"),
        }
    }
}

fn check_record(mut record: Record) {
    record.show_closing(record.closed_by.clone());
    assert_eq!(Route::of(&record).endpoint(), record.delegation.endpoint);
    assert!(record.tombstone().is_none_or(|tombstone| tombstone.position() == record.position()));
    // Words are looked for only in a text's start.
    let asked = record.delegation.request.iter().filter(|request| request.text.len() < 1024);
    assert!(asked.into_iter().all(|request| record.has_words(&words_in(&request.text))));
    let line = serde_json::to_string(&record.into_delegation()).unwrap();
    assert!(serde_json::from_str::<serde::de::IgnoredAny>(&line).is_ok() && !line.contains(['\n', '\r']), "{line}");
}

fn check_events(events: Batch, after: u64) {
    assert_eq!(events.previous(), after);
    let relayed = Batch::from_messages(events.clone().into_messages()).unwrap();
    assert_eq!((relayed.previous(), relayed.first(), relayed.last()), (after, events.first(), events.last()));
    assert!(events.after(events.last()).is_empty());
    if let Err(error) = events.decode() {
        assert_eq!(error.reason(), Reason::JournalDamaged);
    }
}
