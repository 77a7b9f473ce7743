use std::fs;
use std::path::Path;

use futures_util::FutureExt;
use rusqlite::Connection;
use tempfile::tempdir;

use super::*;
use crate::config::Span;
use crate::journal::sqlite::Sqlite;
use crate::memory::Budget;
use crate::proto::{DelegateRequest, Task};

store_suite!(open);

async fn open(config: JournalConfig) -> (Arc<dyn Store>, tempfile::TempDir) {
    let folder = tempdir().unwrap();
    (durable(&JournalConfig { state_dir: Some(folder.path().into()), ..config }), folder)
}

fn config(folder: &Path) -> JournalConfig {
    JournalConfig { state_dir: Some(folder.into()), retention_age: Span(Duration::MAX), ..JournalConfig::default() }
}

fn format_1(folder: &Path, then: &str) {
    let file = Connection::open(folder.join("journal.db")).unwrap();
    file.execute_batch(include_str!("format-1.dump.sql")).unwrap();
    file.execute_batch(then).unwrap();
}

fn unfinished() -> Record {
    Record {
        caller: "billing".into(),
        fingerprint: vec![1, 2],
        unsent: Some(DelegateRequest { text: "plan".into(), ..DelegateRequest::default() }.into()),
        message_id: "message".into(),
        token_digest: vec![3, 4],
        depth: 2,
        traceparent: "trace".into(),
        earlier: Some(Task { id: "task".into(), ..Task::default() }.into()),
        skipped_events: 5,
        served_task_id: "served".into(),
        ..running("running")
    }
}

#[tokio::test]
async fn a_journal_of_format_1_is_read_and_carried_on() {
    let folder = tempdir().unwrap();
    format_1(folder.path(), "");
    let store = &*durable(&config(folder.path()));
    assert_eq!(store.get("ended").await, Ok(Some(ended("ended", "done"))));
    assert_eq!(follow(store, "ended", 0).await, events(1..=3));
    assert_eq!(store.notes("ended").await, Ok(vec![("key".into(), "value".into())]));
    assert_eq!(listed(store, Filter { state: State::Working.into(), ..Filter::default() }).await, ["running"]);
    assert_eq!(claim(store).await, Ok(vec![unfinished()]));
    add(store, "running", &events(2..=2), None).await;
}

#[cfg(unix)]
#[tokio::test]
async fn files_are_made_on_first_need_and_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let parent = tempdir().unwrap();
    let folder = parent.path().join("state");
    let store = &*durable(&config(&folder));
    assert_eq!((claim(store).await, store.get("a").await), (Ok(vec![]), Ok(None)));
    assert_eq!((due(store, NOW).await, store.finish_job(&job("a", NOW)).await), (vec![], Ok(())));
    assert!(!folder.exists());
    begin(store, "a").await;
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&folder), 0o700);
    let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|file| mode(&file.unwrap().path())).collect();
    assert_eq!(files, [0o600; 4]);
}

#[tokio::test]
async fn a_second_holder_is_refused_until_the_first_is_gone() {
    let folder = tempdir().unwrap();
    let (first, second) = (durable(&config(folder.path())), durable(&config(folder.path())));
    assert_eq!(claim(&*second).await, Ok(vec![]));
    begin(&*first, "a").await;
    assert_refused(second.create(&running("b"), &Batch::default()).await, "is held by another process");
    drop(first);
    assert_eq!(next_claim(&*second).await, [running("a")]);
}

#[tokio::test]
async fn a_create_that_nobody_waited_for_is_claimed() {
    let folder = tempdir().unwrap();
    let store = &*durable(&config(folder.path()));
    begin(store, "a").await;
    assert_eq!(claim(store).await, Ok(vec![]));
    if store.create(&running("b"), &Batch::default()).now_or_never().is_some() {
        // The writer was quicker than one poll.
        store.release("b").await;
    }
    assert_eq!(claim(store).await, Ok(vec![running("b")]));
}

#[tokio::test]
async fn a_file_that_is_not_understood_is_refused_and_left_as_it_is() {
    let garbage = |folder: &Path| fs::write(folder.join("journal.db"), "not a database ".repeat(100)).unwrap();
    let cut_short = |folder: &Path| {
        format_1(folder, "");
        fs::File::options().write(true).open(folder.join("journal.db")).unwrap().set_len(6000).unwrap();
    };
    let cases = [
        (
            (|folder| format_1(folder, "PRAGMA user_version = 99")) as fn(&Path),
            "has format 99, written by a newer Baton",
        ),
        (|folder| format_1(folder, "PRAGMA application_id = 7"), "some other program"),
        (garbage, "is damaged"),
        (cut_short, "is damaged"),
    ];
    for (make, why) in cases {
        let folder = tempdir().unwrap();
        make(folder.path());
        let before = fs::read(folder.path().join("journal.db")).unwrap();
        let store = durable(&config(folder.path()));
        assert_refused(store.create(&running("a"), &Batch::default()).await, why);
        assert_refused(claim(&*store).await, why);
        assert!(fs::read(folder.path().join("journal.db")).unwrap() == before, "{why}");
    }
}

#[tokio::test]
async fn one_damaged_delegation_does_not_hide_the_others() {
    let folder = tempdir().unwrap();
    let damage = "UPDATE delegations SET record = x'ff', summary = x'ff', ended = NULL WHERE id = 'ended';
                  DELETE FROM batches WHERE last = 1 AND delegation = 1";
    format_1(folder.path(), damage);
    let store = &*durable(&config(folder.path()));
    assert_eq!(store.get("ended").await.unwrap_err().reason(), Reason::JournalDamaged);
    assert_eq!(store.read("ended", 0, true).await.unwrap_err().reason(), Reason::JournalDamaged);
    assert_eq!(listed(store, Filter::default()).await, ["running", "ended"]);
    let claimed = store.claim(Wanted::Agents(&planner())).await.unwrap();
    let found: Vec<_> = claimed.iter().map(|it| (it.record.id(), it.is_damaged, it.last)).collect();
    assert_eq!(found, [("ended", true, 3), ("running", false, 1)]);
    assert_eq!((&*claimed[0].record.delegation.agent, &claimed[1].record), ("planner", &unfinished()));
}

#[tokio::test]
async fn a_full_or_read_only_disk_loses_nothing_and_is_survived() {
    for (fault, cure, why) in [
        ("PRAGMA max_page_count = 1", "PRAGMA max_page_count = 100000", "the disk is full"),
        ("PRAGMA query_only = ON", "PRAGMA query_only = OFF", "cannot be written"),
    ] {
        let folder = tempdir().unwrap();
        let store = &*Sqlite::open(folder.path(), &config(folder.path()), &Budget::new(None));
        begin(store, "a").await;
        store.execute(fault).await;
        assert_refused(store.append("a", &Batch::of(&large(2, 100_000)), Some(&ended("a", "")), &[]).await, why);
        assert_eq!(store.get("a").await, Ok(Some(running("a"))));
        assert_eq!(store.read("a", 0, false).await.unwrap().events.decode().unwrap(), events(1..=1));
        store.execute(cure).await;
        add(store, "a", &large(2, 100_000), Some(&ended("a", ""))).await;
        assert_eq!(follow(store, "a", 0).await.len(), 2);
    }
}

#[tokio::test]
async fn a_write_that_fails_does_not_fail_its_group() {
    let folder = tempdir().unwrap();
    let store = &*Sqlite::open(folder.path(), &config(folder.path()), &Budget::new(None));
    begin(store, "a").await;
    begin(store, "b").await;
    store.execute("PRAGMA max_page_count = 1").await;
    for sequence in 2..30 {
        let (too_large, small) = (Batch::of(&large(2, 100_000)), events(sequence..=sequence));
        let (failed, ()) = tokio::join!(store.append("a", &too_large, None, &[]), add(store, "b", &small, None));
        assert_refused(failed, "the disk is full");
    }
}

#[tokio::test]
async fn removed_work_gives_its_room_back() {
    let folder = tempdir().unwrap();
    let store = &*durable(&JournalConfig { retention_age: Span(Duration::ZERO), ..config(folder.path()) });
    assert_eq!(store.create(&ended("a", ""), &Batch::of(&large(1, 8 << 20))).await, Ok(None));
    let file = Connection::open(folder.path().join("journal.db")).unwrap();
    let pages = || file.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0)).unwrap();
    eventually(async || (pages() < 100).then_some(())).await;
}

#[tokio::test]
async fn a_crash_of_the_machine_casts_doubt_on_held_work_until_a_record_is_written() {
    let folder = tempdir().unwrap();
    let store = &*Sqlite::open(folder.path(), &config(folder.path()), &Budget::new(None));
    let crash = || store.execute("UPDATE marks SET epoch = 'an earlier boot' WHERE epoch NOT NULL");
    begin(store, "a").await;
    store.release("a").await;
    crash().await;
    assert_eq!(claim_one(store).await, (1, false));

    add(store, "a", &events(2..=2), None).await;
    crash().await;
    for _ in 0..2 {
        store.release("a").await;
        assert_eq!(claim_one(store).await, (2, true));
        assert_eq!(offer(store, "a", &events(3..=3), None).await, Appended::Behind { last: 2 });
    }
    add(store, "a", &events(3..=3), Some(&running("a"))).await;
    store.release("a").await;
    assert_eq!(claim_one(store).await, (3, false));
}

#[tokio::test]
async fn a_damaged_record_is_claimed_with_what_its_summary_tells() {
    let folder = tempdir().unwrap();
    let store = &*Sqlite::open(folder.path(), &config(folder.path()), &Budget::new(None));
    assert_eq!(store.create(&unfinished(), &Batch::of(&events(1..=2))).await, Ok(None));
    store.execute("UPDATE delegations SET record = x'ff'; UPDATE batches SET events = x'ffff'").await;
    store.release("running").await;
    let Claimed { record, last, is_damaged, .. } = store.claim(Wanted::Id("running")).await.unwrap().remove(0);
    assert_eq!((record, last, is_damaged), (unfinished().into_summary(), 2, true));
    assert_eq!(store.read("running", 0, false).await.unwrap_err().reason(), Reason::JournalDamaged);
    add(store, "running", &events(3..=3), Some(&ended("running", ""))).await;
    assert_eq!(follow(store, "running", 2).await, events(3..=3));
}

#[tokio::test]
async fn a_file_that_cannot_grow_still_takes_removals() {
    let folder = tempdir().unwrap();
    let store = &*Sqlite::open(
        folder.path(),
        &JournalConfig { retention_age: Span::seconds(1), ..config(folder.path()) },
        &Budget::new(None),
    );
    store.put_job(&job("cancel", NOW)).await.unwrap();
    assert_eq!(store.create(&ended("a", ""), &Batch::of(&large(1, 100_000))).await, Ok(None));
    store.execute("PRAGMA max_page_count = 1").await;
    store.finish_job(&job("cancel", NOW)).await.unwrap();
    until_removed(store, "a").await;
    assert_eq!(due(store, NOW).await, [""; 0]);
}

#[tokio::test]
async fn retention_spares_a_question_until_it_is_closed() {
    use crate::journal::tests::suite::{questions, retention};
    let (store, _guard) = open(retention::short_lived()).await;
    questions::retention_spares_a_question_until_it_is_closed(&*store).await;
}
