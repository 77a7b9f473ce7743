//! Erasure, judged by looking for a planted word in every reply and in the stores' files.

use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const PLANTED: &str = "xyzzyplugh";

pub(super) fn files_hold(folder: &Path, word: &str) -> bool {
    let mut files = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    files.any(|file| file.is_file() && file_holds(&file, word))
}

fn file_holds(file: &Path, word: &str) -> bool {
    std::fs::read(file).unwrap().windows(word.len()).any(|window| window == word.as_bytes())
}

impl Stage {
    /// Of Valkey, that is a fresh snapshot with no compression. Beside it may lie a rewrite of the append-only file that
    /// began earlier, which no client can clear.
    async fn store_holds(&self, word: &str) -> bool {
        let Some(valkey) = &self.valkey else { return files_hold(self.gateway.state_dir(), word) };
        let mut server = tokio::net::TcpStream::connect(valkey.address).await.unwrap();
        server.write_all(b"CONFIG SET rdbcompression no\r\nSAVE\r\n").await.unwrap();
        let mut replies = [0; 10];
        within("a snapshot", server.read_exact(&mut replies)).await.unwrap();
        assert_eq!(&replies, b"+OK\r\n+OK\r\n");
        file_holds(&valkey.folder().join("dump.rdb"), word)
    }

    fn is_durable(&self) -> bool {
        matches!(self.kept, Kept::Sqlite | Kept::Valkey)
    }
}

#[tokio::test]
async fn erasing_a_running_child_stops_it_and_leaves_no_copy_in_the_lanes_above() {
    for kept in EVERYWHERE {
        let stage = Stage::new(kept).await;
        let under = |token: &str, text: &str| json!({"text": text, "parent": {"token": token}});
        let (top_stream, top, token) = stage.hold(SHOP, json!({"text": "hold top"})).await;
        let (middle_stream, middle, middles_token) = stage.hold(SHOP, under(&token, "hold middle")).await;
        let (stream, erased, token) = stage.hold(BANK, under(&middles_token, &format!("hold {PLANTED}"))).await;
        // Only detached work keeps all its events.
        let large = "large ".repeat(if stage.is_durable() { 300_000 } else { 10 });
        let below = stage.run(SHOP, under(&token, &format!("{large} {PLANTED}"))).await;
        stage.run(SHOP, under(&middles_token, "spared")).await;
        let draining = [top_stream, middle_stream, stream].map(|stream| tokio::spawn(stream.response.text()));
        assert_eq!(stage.store_holds(PLANTED).await, stage.is_durable(), "{kept:?}");

        assert_eq!(stage.erase(SHOP, &erased).await.0, 404);
        assert_eq!(stage.erase(BANK, &erased).await, (200, json!({"delegations": 2})), "{kept:?}");
        assert!(!stage.store_holds(PLANTED).await, "{kept:?}");
        assert_eq!((stage.get(ADMIN, &erased).await.0, stage.get(ADMIN, &below).await.0), (404, 404));
        assert_eq!(stage.found(ADMIN, &format!("query={PLANTED}")).await, [""; 0]);
        stage.agent.first(Call::Cancel).await;

        stage.gate.open();
        let [live, ..] = draining;
        let live = within("the tree to end", live).await.unwrap().unwrap();
        for id in [&top, &middle] {
            let replayed = json!(stage.events(id).await).to_string();
            assert!(replayed.contains("echo spared") && !replayed.contains(PLANTED), "{kept:?}");
        }
        let last_seen = live.lines().filter_map(|line| line.strip_prefix("id: ")).next_back().unwrap();
        assert_eq!(stage.events(&top).await.len().to_string(), last_seen, "{kept:?}");
    }
}

#[tokio::test]
async fn a_parent_with_an_erased_lane_is_taken_over_and_reads_its_other_child_once() {
    let mut stage = Stage::new(Kept::Sqlite).await;
    let (_top_stream, top, token) = stage.hold(SHOP, json!({"text": "hold top"})).await;
    let (_stream, middle, token) = stage.hold(SHOP, json!({"text": "hold middle", "parent": {"token": token}})).await;
    let erased = stage.run(SHOP, json!({"text": PLANTED, "parent": {"token": token}})).await;
    assert_eq!(stage.erase(SHOP, &erased).await.0, 200);
    stage.gateway.restart().await;
    for id in [&middle, &top] {
        let cancel = async || stage.call(SHOP, Method::POST, &format!("/v1/delegations/{id}:cancel")).await.0 == 200;
        eventually("the cancel", async || cancel().await.then_some(())).await;
    }
    let events = stage.events(&top).await;
    let outcomes = |lane: String| events.iter().filter(|it| it["laneId"] == lane && it["outcome"].is_object()).count();
    assert_eq!(outcomes(format!("{middle}/{erased}")), 1);
    assert!(!stage.store_holds(PLANTED).await);
}

#[tokio::test]
async fn erasing_a_user_takes_their_work_their_name_and_their_questions_and_no_more() {
    for kept in EVERYWHERE {
        let stage = Stage::new(kept).await;
        let (user, path) = (format!("user:{PLANTED}/a"), format!("/v1/users/user:{PLANTED}%2Fa:erase"));
        for number in 0..40 {
            stage.run(SHOP, json!({"text": format!("{PLANTED} {number}"), "user": user})).await;
        }
        stage.run(SHOP, json!({"text": format!("ask {PLANTED}"), "user": user})).await;
        let banks = stage.run(BANK, json!({"text": PLANTED, "user": user})).await;
        let spared = stage.run(SHOP, json!({"text": "spared", "user": "bob"})).await;

        assert_eq!(stage.call(SHOP, Method::POST, &path).await, (200, json!({"delegations": 41})), "{kept:?}");
        assert_eq!(stage.found(ADMIN, "").await, [spared.clone(), banks]);
        assert_eq!(stage.call(SHOP, Method::GET, "/v1/questions").await, (200, json!({})));
        stage.agent.first(Call::Cancel).await;
        assert_eq!(stage.cli(ADMIN, &["erase", "--user", &user]).await.success(), "Erased 1 delegation.\n");
        assert_eq!(stage.found(ADMIN, "").await, [spared]);
        let spent = stage.call(ADMIN, Method::GET, "/v1/usage?groupBy=user").await;
        assert!(spent.0 == 200 && !spent.1.to_string().contains(PLANTED), "{spent:?}");
        assert!(!stage.store_holds(PLANTED).await, "{kept:?}");
    }
}

#[tokio::test]
async fn an_erased_answer_leaves_its_question_closed_and_without_its_words() {
    for kept in EVERYWHERE {
        let stage = Stage::new(kept).await;
        let asker = stage.run(SHOP, json!({"text": "ask where"})).await;
        let answer = stage.desk().post(&format!("/v1/questions/{asker}:answer"), json!({"text": PLANTED}));
        let turn = fetch(answer.bearer_auth(SHOP)).await.1["id"].as_str().unwrap().to_owned();
        stage.events(&turn).await;
        assert_eq!(stage.get(SHOP, &asker).await.1["resolution"]["text"], PLANTED, "{kept:?}");
        assert_eq!(stage.erase(SHOP, &turn).await.0, 200);
        let asked = stage.get(SHOP, &asker).await.1;
        assert!(asked["questionState"] == "QUESTION_STATE_ANSWERED" && !asked.to_string().contains(PLANTED), "{asked}");
        assert!(!stage.store_holds(PLANTED).await, "{kept:?}");
    }
}

#[tokio::test]
async fn a_retry_of_erased_work_does_not_run_it_again() {
    for kept in [Kept::Memory, Kept::Sqlite, Kept::Valkey] {
        let (stage, request) = (Stage::new(kept).await, json!({"text": PLANTED, "requestId": "r"}));
        let id = stage.run(SHOP, request.clone()).await;
        assert_eq!(stage.cli(SHOP, &["erase", &id]).await.success(), "Erased 1 delegation.\n");
        let (_, retried) = fetch(stage.sending(SHOP, "delegate", request)).await;
        assert!(retried["error"]["message"].as_str().unwrap().contains("erased"), "{kept:?} {retried}");
        assert_eq!((stage.agent.messages(), stage.erase(SHOP, &id).await.0), (1, 404));
    }
}

#[tokio::test]
async fn an_erasure_takes_the_copies_that_were_left_on_their_way_through_valkey() {
    let stage = Stage::new(Kept::Valkey).await;
    let id = stage.run(SHOP, json!({"text": PLANTED})).await;
    // As a reader of a large value leaves one, if it stalls or is killed.
    let mut server = tokio::net::TcpStream::connect(stage.valkey.as_ref().unwrap().address).await.unwrap();
    let commands = format!("SET baton:staged:left {PLANTED}\r\nSADD baton:transit baton:staged:left\r\n");
    server.write_all(commands.as_bytes()).await.unwrap();
    within("the copy", server.read_exact(&mut [0; 9])).await.unwrap();
    assert_eq!(stage.erase(SHOP, &id).await.0, 200);
    assert!(!stage.store_holds(PLANTED).await);
}

#[tokio::test]
async fn an_erased_turn_leaves_the_snapshots_of_later_turns_and_the_lanes_above_them() {
    for kept in EVERYWHERE {
        let stage = Stage::new(kept).await;
        let (stream, top, token) = stage.hold(SHOP, json!({"text": "hold top"})).await;
        let first = stage.run(SHOP, json!({"text": format!("recall {PLANTED}")})).await;
        let task_id = &stage.get(SHOP, &first).await.1["taskId"];
        let later =
            stage.run(SHOP, json!({"text": "recall spared", "taskId": task_id, "parent": {"token": token}})).await;
        stage.gate.open();
        stream.finish().await;
        for id in [&later, &top] {
            assert!(json!(stage.events(id).await).to_string().contains(PLANTED), "{kept:?}");
        }
        assert_eq!(stage.erase(SHOP, &first).await, (200, json!({"delegations": 1})), "{kept:?}");
        for id in [&later, &top] {
            let events = json!(stage.events(id).await).to_string();
            assert!(events.contains("recall spared") && !events.contains(PLANTED), "{kept:?} {events}");
        }
        assert!(!stage.store_holds(PLANTED).await, "{kept:?}");
    }
}
