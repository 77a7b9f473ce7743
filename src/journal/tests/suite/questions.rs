//! Open questions, and their closings.

use bytes::Bytes;
use prost::Message as _;

use crate::journal::Closing;
use crate::journal::tests::*;
use crate::proto::QuestionState;

pub(crate) fn asking(id: &str) -> Record {
    Record { question_expiry: NOW, ..ended(id, "") }
}

pub(crate) fn closing(nonce: u64) -> Bytes {
    Closing { state: QuestionState::Answered.into(), nonce, ..Closing::default() }.encode_to_vec().into()
}

async fn open(store: &dyn Store, before: Option<&Record>, most: usize) -> Vec<String> {
    let open = store.open_questions(before.map(Record::position).as_ref(), most).await.unwrap();
    open.into_iter().map(|record| record.delegation.id).collect()
}

pub(crate) async fn one_closing_wins_and_can_be_taken_back(store: &dyn Store) {
    for record in [asking("a"), asking("b"), ended("c", "")] {
        begin(store, record.id()).await;
        add(store, record.id(), &[], Some(&record)).await;
    }
    assert_eq!(open(store, None, 1).await, ["b"]);
    assert_eq!(open(store, Some(&asking("b")), 9).await, ["a"]);
    let (none, jobs) = (Bytes::new(), |id| [job(id, NOW)]);
    for (nonce, id, wins) in [(1, "won", true), (2, "lost", false), (1, "repeat", true)] {
        assert_eq!(store.swap_closing("b", &none, &closing(nonce), &jobs(id)).await, Ok(wins));
    }
    assert_eq!((open(store, None, 9).await, due(store, NOW).await), (vec!["a".into()], vec!["won".into()]));
    let listed = store.list(&Filter::default()).await.unwrap().remove(1);
    for record in [store.get("b").await.unwrap().unwrap(), store.summary("b").await.unwrap().unwrap(), listed] {
        assert_eq!((record.delegation.question_state(), record.closed_by), (QuestionState::Answered, closing(1)));
    }
    assert_eq!(store.swap_closing("b", &closing(1), &none, &[]).await, Ok(true));
    assert_eq!(open(store, None, 9).await, ["b", "a"]);
    let unknown = store.swap_closing("d", &none, &closing(1), &[]).await;
    assert_eq!(unknown.unwrap_err().reason(), Reason::UnknownDelegation);
}

pub(crate) async fn a_closing_outlasts_later_writes_of_the_record(store: &dyn Store) {
    begin(store, "a").await;
    add(store, "a", &[], Some(&Record { question_expiry: NOW, ..running("a") })).await;
    assert_eq!(store.swap_closing("a", &Bytes::new(), &closing(1), &[]).await, Ok(true));
    add(store, "a", &[], Some(&asking("a"))).await;
    assert_eq!(open(store, None, 9).await, [""; 0]);
}

/// For the durable stores.
pub(crate) async fn retention_spares_a_question_until_it_is_closed(store: &dyn Store) {
    for record in [asking("a"), ended("b", "")] {
        assert_eq!(store.create(&record, &Batch::of(&events(1..=1))).await, Ok(None));
    }
    until_removed(store, "b").await;
    assert_eq!(open(store, None, 9).await, ["a"]);
    assert_eq!(store.swap_closing("a", &Bytes::new(), &closing(1), &[]).await, Ok(true));
    until_removed(store, "a").await;
}
