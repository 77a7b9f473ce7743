//! Values apart from any delegation.

use crate::journal::tests::*;
use crate::journal::{Entry, Transaction};

fn entry(key: &str, value: &'static str, life: i64) -> Entry {
    Entry {
        key: key.into(),
        value: value.into(),
        expires: crate::runtime::micros() + life,
        is_listed: key != "b/hidden",
    }
}

const LONG: i64 = 3_600_000_000;

pub(crate) async fn a_commit_changes_all_or_nothing(store: &dyn Store) {
    let keys = ["a".to_owned(), "b".to_owned()];
    assert_eq!(store.entries(&keys).await, Ok(vec![None, None]));
    let first = Transaction { expected: vec![("a".into(), None)], puts: vec![entry("a", "1", LONG)], removals: vec![] };
    assert_eq!((store.commit(&first).await, store.commit(&first).await), (Ok(true), Ok(false)));
    let after = |value: &'static str| Transaction {
        expected: vec![("a".into(), Some(value.into()))],
        puts: vec![entry("b", "2", LONG)],
        removals: vec!["a".into()],
    };
    assert_eq!(store.commit(&after("0")).await, Ok(false));
    assert_eq!(store.entries(&keys).await, Ok(vec![Some("1".into()), None]));
    assert_eq!(store.commit(&after("1")).await, Ok(true));
    assert_eq!(store.entries(&keys).await, Ok(vec![None, Some("2".into())]));
}

pub(crate) async fn a_scan_finds_what_is_listed_and_has_not_expired(store: &dyn Store) {
    let mut puts = ["a", "b/2", "b/3", "b/hidden", "c"].map(|key| entry(key, "v", LONG)).to_vec();
    puts.push(entry("b/1", "v", 50_000));
    assert_eq!(store.commit(&Transaction { puts, ..Transaction::default() }).await, Ok(true));
    eventually(async || store.entries(&["b/1".into()]).await.unwrap()[0].is_none().then_some(())).await;
    for (most, expected) in [(1, &["b/2"][..]), (9, &["b/2", "b/3"])] {
        let found = store.scan_entries("b/", "c", most).await.unwrap();
        assert_eq!(found.iter().map(|(key, _)| key).collect::<Vec<_>>(), expected);
    }
}
