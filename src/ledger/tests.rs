//! The ledger on the memory store. `tests/it/spend` has it on the others.

use super::*;
use crate::caller::Caller;
use crate::config::Config;
use crate::journal::Journal;
use crate::proto::GetUsageRequest;

fn replicas<const N: usize>() -> [Ledger; N] {
    let config = Config::default();
    let store = Journal::open(&config.journal, &crate::memory::Budget::new(None)).unwrap().memory;
    let telemetry = Arc::new(Telemetry::new(&config.telemetry));
    let registry = Arc::new(Registry::new(config, Box::new(crate::agents::transport)).unwrap());
    std::array::from_fn(|_| Ledger::new(store.clone(), registry.clone(), telemetry.clone()))
}

fn charge(ledger: &Ledger, user: &str, label: &str) {
    let mut record = Record::default();
    (record.delegation.user, record.delegation.labels) = (user.into(), [("k".into(), label.into())].into());
    ledger.charge(&record, Spend::DELEGATION);
}

/// The delegations of each user, and of each label.
async fn counts(ledger: &Ledger, group_by: &str) -> BTreeMap<String, u32> {
    let request = GetUsageRequest { group_by: group_by.into(), ..GetUsageRequest::default() };
    let rows = ledger.report(&Caller::default(), request).await.unwrap().rows.into_iter();
    rows.map(|row| (row.user + row.labels.get("k").map_or("", String::as_str), row.usage.unwrap().delegations))
        .collect()
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_counts_once() {
    let [ledger] = replicas();
    charge(&ledger, "ann", "");
    let batch = ledger.state.lock().next_write();
    ledger.write(&batch, &*ledger.writer.lock().await).await.unwrap();
    charge(&ledger, "ann", "");
    assert_eq!(counts(&ledger, "user").await, [("ann".into(), 2)].into());
}

#[tokio::test]
async fn a_forgotten_user_leaves_the_totals_and_does_not_come_back_from_another_replica() {
    let [one, other] = replicas();
    charge(&one, "ann", "");
    charge(&one, "bob", "");
    one.flush().await.unwrap();
    charge(&other, "ann", "");
    one.forget_user(None, "ann").await.unwrap();
    assert_eq!(counts(&other, "user").await, [(String::new(), 2), ("bob".into(), 1)].into());
}

#[tokio::test]
async fn rows_past_the_limits_lose_their_labels_and_users_and_none_of_their_spend() {
    let [ledger] = replicas();
    for index in 0..10_200 {
        charge(&ledger, &format!("u{index}"), &format!("l{index}"));
        if index % 1000 == 0 {
            ledger.flush().await.unwrap();
        }
    }
    let (users, labels) = (counts(&ledger, "user").await, counts(&ledger, "label:k").await);
    assert_eq!((users.len(), users["_other"]), (10_001, 200));
    assert_eq!((labels.len(), labels[""]), (5_001, 5_200));
}

#[tokio::test]
async fn spend_that_cannot_be_stored_takes_bounded_memory() {
    let [ledger] = replicas();
    (0..20_000).for_each(|index| charge(&ledger, &format!("u{index}"), ""));
    assert!(ledger.state.lock().writes() < 50);
    assert_eq!(counts(&ledger, "").await, [(String::new(), 20_000)].into());
}
