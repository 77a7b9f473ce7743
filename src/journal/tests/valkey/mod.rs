mod lost_writes;
mod replicas;

use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redis::FromRedisValue;
use tempfile::TempDir;

use super::*;
use crate::config::{Secret, Span};
use crate::memory::Budget;

static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let install = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/install.py");
    let output = Command::new("python3").args([install, "valkey"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
});

/// A real server on a socket of its own. It is killed when its shell's input closes, even if the tests are killed.
pub(super) struct Server {
    shell: Child,
    folder: TempDir,
}

fn spawn(folder: &TempDir) -> Child {
    let script = r#""$0" --port 0 --unixsocket socket --save '' >/dev/null & read _; kill -KILL $!; wait"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, &PROGRAM]).current_dir(folder).stdin(Stdio::piped()).stderr(Stdio::null());
    shell.spawn().unwrap()
}

impl Server {
    pub(super) async fn start() -> Server {
        let folder = TempDir::new().unwrap();
        let server = Server { shell: spawn(&folder), folder };
        server.until_ready().await;
        server
    }

    /// Kills it, and starts it with what it had at its last `SAVE`.
    async fn restart(&mut self) {
        self.shell.wait().unwrap();
        self.shell = spawn(&self.folder);
        self.until_ready().await;
    }

    async fn until_ready(&self) {
        eventually(async || redis::cmd("DBSIZE").exec(&mut self.client().get_connection().ok()?).ok()).await;
    }

    fn url(&self) -> String {
        format!("redis+unix://{}/socket", self.folder.path().display())
    }

    pub(super) fn client(&self) -> redis::Client {
        redis::Client::open(self.url()).unwrap()
    }

    pub(super) fn config(&self) -> JournalConfig {
        let valkey_url = Some(Secret::new(self.url()));
        JournalConfig { valkey_url, valkey_lease: Span::seconds(3600), ..JournalConfig::default() }
    }

    pub(super) fn command<T: FromRedisValue>(&self, line: &str) -> T {
        let words: Vec<_> = line.split(' ').collect();
        redis::Cmd::new().arg(words).query(&mut self.client().get_connection().unwrap()).unwrap()
    }

    /// Ends the lease of every replica that holds work, as if it had been frozen, and of no other.
    pub(super) fn lapse(&self) {
        self.command::<()>("ZADD baton:replicas inf bystander");
        for held in self.command::<Vec<String>>("KEYS baton:held:*") {
            self.command::<()>(&format!("ZADD baton:replicas 1 {}", held.trim_start_matches("baton:held:")));
        }
    }

    async fn until_subscribed(&self, replicas: usize) {
        let subscribed = || self.command::<(String, usize)>("PUBSUB NUMSUB baton:0:questions").1;
        eventually(async || (subscribed() == replicas).then_some(())).await;
    }

    /// Takes over what the other replicas hold.
    async fn take_over(&self, heir: &dyn Store) -> Vec<Record> {
        eventually(async || {
            self.lapse();
            Some(claim(heir).await.unwrap()).filter(|claimed| !claimed.is_empty())
        })
        .await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.shell.wait();
    }
}

store_suite!(open);

async fn open(config: JournalConfig) -> (Arc<dyn Store>, Server) {
    let server = Server::start().await;
    (durable(&JournalConfig { valkey_url: server.config().valkey_url, ..config }), server)
}

#[tokio::test]
async fn a_dead_replicas_work_is_taken_over() {
    let server = Server::start().await;
    let first = durable(&JournalConfig { valkey_lease: Span(Duration::from_millis(200)), ..server.config() });
    let second = durable(&server.config());
    begin(&*first, "a").await;
    drop(first);
    assert_eq!(next_claim(&*second).await, [running("a")]);
    add(&*second, "a", &events(2..=2), None).await;
}

#[tokio::test]
async fn a_live_replica_keeps_its_work_until_it_lets_go() {
    let server = Server::start().await;
    let (first, second) = (durable(&server.config()), durable(&server.config()));
    begin(&*first, "a").await;
    assert_eq!(claim(&*second).await, Ok(vec![]));
    assert_eq!(second.append("a", &Batch::of(&events(2..=2)), None, &[]).await, Ok(Appended::Fenced));
    first.release("a").await;
    assert_eq!(claim(&*second).await, Ok(vec![running("a")]));
    assert_eq!(claim(&*first).await, Ok(vec![]));
}

#[tokio::test]
async fn a_stale_owner_cannot_write_even_if_the_work_comes_back_to_its_replica() {
    let server = Server::start().await;
    let (first, second) = (durable(&server.config()), durable(&server.config()));
    begin(&*first, "a").await;
    assert_eq!(server.take_over(&*second).await, [running("a")]);
    add(&*second, "a", &events(2..=2), None).await;
    second.release("a").await;

    assert_eq!(claim(&*first).await, Ok(vec![]), "its earlier run has not stopped yet");
    assert_eq!(
        first.append("a", &Batch::of(&large(2, 1)), Some(&ended("a", "stale")), &[]).await,
        Ok(Appended::Fenced)
    );
    assert_eq!(claim(&*first).await, Ok(vec![running("a")]));
    assert_eq!(first.read("a", 0, false).await.unwrap().events.decode().unwrap(), events(1..=2));
}

#[tokio::test]
async fn an_outage_of_the_server_moves_no_work() {
    let server = Server::start().await;
    let (first, second) = (durable(&server.config()), durable(&server.config()));
    begin(&*first, "a").await;
    begin(&*second, "b").await;
    let replicas = server.command::<Vec<String>>("ZRANGE baton:replicas 0 -1");
    server.command::<()>(&format!("ZADD baton:replicas 1 {}", replicas.join(" 1 ")));
    assert_eq!(claim(&*second).await, Ok(vec![]));
    add(&*first, "a", &events(2..=2), None).await;
}

#[tokio::test]
async fn watchers_share_two_connections_and_outlast_their_loss() {
    let server = Server::start().await;
    let (writer, reader) = (durable(&server.config()), durable(&server.config()));
    begin(&*writer, "a").await;
    let (seen, ()) = tokio::join!(join_all((0..200).map(|_| follow(&*reader, "a", 0))), async {
        eventually(async || server.command::<bool>("EXISTS baton:watchers:a").then_some(())).await;
        server.until_subscribed(2).await;
        assert!(server.command::<String>("CLIENT LIST").lines().count() <= 6);
        for line in ["CLIENT KILL TYPE pubsub", "CLIENT KILL TYPE normal", "SCRIPT FLUSH"] {
            server.command::<()>(line);
        }
        add(&*writer, "a", &events(2..=3), Some(&ended("a", ""))).await;
    });
    assert!(seen.iter().all(|seen| *seen == events(1..=3)));
}

#[tokio::test]
async fn a_server_that_cannot_be_written_says_why_and_loses_nothing() {
    let server = Server::start().await;
    let store = &*durable(&server.config());
    for (fault, cure, why) in [
        ("SET baton:format 3", "SET baton:format 1", "has format 3, written by a newer Baton"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "is full"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "replicas"),
    ] {
        begin(store, why).await;
        server.command::<()>(fault);
        assert_refused(store.append(why, &Batch::of(&events(2..=2)), Some(&ended(why, "")), &[]).await, why);
        store.release(why).await;
        server.command::<()>(cure);
        assert_eq!(claim(store).await, Ok(vec![running(why)]));
        assert_eq!(store.read(why, 0, false).await.unwrap().events.decode().unwrap(), events(1..=1));
    }
}

#[tokio::test]
async fn a_silent_server_keeps_only_one_call_waiting() {
    let server = Server::start().await;
    let store = &*durable(&server.config());
    begin(store, "a").await;
    server.command::<()>("CLIENT PAUSE 3600000 WRITE");
    assert_refused(store.create(&running("b"), &Batch::default()).await, "did not answer");
    // They are polled once, so at most one of them has been let through.
    let mut calls = [store.get("a"), store.get("a")];
    assert!(calls.iter_mut().filter_map(|call| call.now_or_never()).any(|result| result.is_err()));
    server.command::<()>("CLIENT UNPAUSE");
    drop(calls);
    assert_eq!(eventually(async || store.get("a").await.ok()).await, Some(running("a")));
}

#[tokio::test]
async fn errors_never_show_the_password() {
    let server = Server::start().await;
    server.command::<()>("CONFIG SET requirepass right");
    let with = |url: String| JournalConfig { valkey_url: Some(Secret::new(url)), ..server.config() };
    for (url, why) in [("?pass=hunter2", "refuses the user or password"), ("-missing?pass=hunter2", "is unreachable")] {
        let result = durable(&with(server.url() + url)).get("a").await;
        assert!(!format!("{result:?}").contains("hunter2"));
        assert_refused(result, why);
    }
    let error = Journal::open(&with("redis://:hunter2@[".into()), &Budget::new(None)).err().unwrap();
    assert_eq!((error.reason(), error.to_string().contains("hunter2")), (Reason::InvalidConfig, false));
    assert_eq!(durable(&with(server.url() + "?pass=right")).get("a").await, Ok(None));
}

#[tokio::test]
async fn removed_work_leaves_no_key_behind() {
    let server = Server::start().await;
    let store = &*durable(&JournalConfig { retention_age: Span(Duration::ZERO), ..server.config() });
    begin(store, "a").await;
    store.set_note("a", "k", Some("v".into())).await.unwrap();
    add(store, "a", &events(2..=2), Some(&ended("a", "done"))).await;
    until_removed(store, "a").await;
    let mut keys = server.command::<Vec<String>>("KEYS *");
    keys.sort();
    assert_eq!(keys, ["baton:bytes", "baton:epoch", "baton:format", "baton:replicas"]);
    assert_eq!(server.command::<i64>("GET baton:bytes"), 0);
}

#[tokio::test]
async fn a_full_server_refuses_what_adds_and_still_takes_removals() {
    let server = Server::start().await;
    let store = &*durable(&JournalConfig { retention_age: Span::seconds(1), ..server.config() });
    begin(store, "running").await;
    store.put_job(&job("cancel", NOW)).await.unwrap();
    assert_eq!(store.create(&ended("a", ""), &Batch::default()).await, Ok(None));
    server.command::<()>("CONFIG SET maxmemory 1");

    assert_refused(store.create(&running("b"), &Batch::default()).await, "is full");
    assert_refused(store.put_job(&job("cancel", NOW)).await, "is full");
    assert_refused(store.append("running", &Batch::default(), None, &[job("cancel", NOW)]).await, "is full");
    let claimed = store.claim_jobs(&planner(), NOW, NOW + 1, 1).await.unwrap();
    store.finish_job(&claimed[0]).await.unwrap();
    until_removed(store, "a").await;
    assert_eq!(due(store, NOW + 1).await, [""; 0]);
}

#[tokio::test]
async fn a_lapsed_replica_keeps_the_work_that_no_other_can_run() {
    let server = Server::start().await;
    let (first, second) = (durable(&server.config()), durable(&server.config()));
    begin(&*first, "a").await;
    server.lapse();
    assert_eq!(second.claim(Wanted::Agents(&["coder".into()])).await, Ok(vec![]));
    add(&*first, "a", &events(2..=2), None).await;
    assert_eq!(server.take_over(&*second).await, [running("a")]);
}

#[tokio::test]
async fn a_damaged_record_is_claimed_with_what_its_summary_tells() {
    let server = Server::start().await;
    let store = &*durable(&server.config());
    begin(store, "a").await;
    server.command::<()>("DEL baton:events:a");
    assert_eq!(store.read("a", 0, false).await.unwrap_err().reason(), Reason::JournalDamaged);
    assert_eq!(durable(&server.config()).read("a", 0, true).await.unwrap_err().reason(), Reason::JournalDamaged);
    for (damage, agent) in [("HDEL baton:record:a record", "planner"), ("HSET baton:record:a summary \n\x7f", "")] {
        server.command::<()>(damage);
        assert_eq!(store.get("a").await.unwrap_err().reason(), Reason::JournalDamaged);
        store.release("a").await;
        let Claimed { record, last, is_damaged, .. } = store.claim(Wanted::Agents(&planner())).await.unwrap().remove(0);
        assert_eq!((record.position(), &*record.delegation.agent), (running("a").position(), agent));
        assert_eq!((last, is_damaged), (1, true));
    }
    add(store, "a", &events(2..=2), Some(&ended("a", ""))).await;
}

#[tokio::test]
async fn what_a_replica_of_format_1_removes_no_longer_counts() {
    let server = Server::start().await;
    let store =
        &*durable(&JournalConfig { valkey_url: server.config().valkey_url, ..super::suite::retention::small() });
    let keep = async |caller: &str, id| {
        let record = Record { caller: caller.into(), ..ended(id, "") };
        assert_eq!(store.create(&record, &Batch::of(&large(1, 400_000))).await, Ok(None));
        eventually(async || server.command::<Option<f64>>(&format!("ZSCORE baton:counted {id}"))).await;
    };
    keep("billing", "a").await;
    keep("search", "b").await;
    server.command::<()>("ZREM baton:ended a");
    server.command::<()>("DEL baton:record:a baton:events:a");
    keep("search", "c").await;
    assert_eq!(server.command::<Vec<String>>("ZRANGE baton:counted 0 -1"), ["b", "c"]);
    assert_eq!(server.command::<Vec<String>>("ZRANGE baton:counted:shares 0 -1"), ["search"]);
}

#[tokio::test]
async fn retention_spares_a_question_until_it_is_closed() {
    use crate::journal::tests::suite::{questions, retention};
    let (store, _guard) = open(retention::short_lived()).await;
    questions::retention_spares_a_question_until_it_is_closed(&*store).await;
}
