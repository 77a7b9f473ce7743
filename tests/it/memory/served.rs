//! Large tasks at the A2A door.

use baton::proto::{Message, Role};

use super::*;

async fn exposing(agent: &ScriptedAgent) -> Gateway {
    Gateway::start(&json!({"agents": {"agent": {"url": agent.url(), "expose": true}}}).to_string()).await
}

fn sending(gateway: &Gateway, verb: &str) -> reqwest::RequestBuilder {
    let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "go"}]});
    gateway.post(&format!("/a2a/agent/message:{verb}"), json!({"message": message}))
}

fn answer_of(task: &Value) -> &str {
    task["artifacts"][0]["parts"][0]["text"].as_str().unwrap()
}

#[tokio::test]
async fn a_large_answer_is_exact_and_held_once_whether_it_is_sent_fetched_or_streamed() {
    let answer = prose(32 * MIB);
    for reply in [Reply::sse([task("working"), chunk(text(&answer))]), in_chunks(answer.len())] {
        let agent = ScriptedAgent::streaming(reply.then([status("completed")])).await;
        let gateway = exposing(&agent).await;
        let (_, sent) = fetch(sending(&gateway, "send")).await;
        let task = &sent["task"];
        assert!(answer_of(task) == answer && task["status"]["state"] == "TASK_STATE_COMPLETED");
        let (_, fetched) = fetch(gateway.get(&format!("/a2a/agent/tasks/{}", task["id"].as_str().unwrap()))).await;
        assert!(fetched == *task);

        let stream = sending(&gateway, "stream").send().await.unwrap().text().await.unwrap();
        let updates =
            stream.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        let said = |update: Value| Some(update["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str()?.to_owned());
        assert!(updates.filter_map(said).collect::<String>() == answer);
        assert_held_once(&gateway, answer.len());
    }
}

#[tokio::test]
async fn a_page_of_large_tasks_is_cut_short_and_the_next_goes_on_from_there() {
    let answer = prose(3 * MIB);
    let agent = answering(&answer).await;
    let gateway = exposing(&agent).await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.insert(0, fetch(sending(&gateway, "send")).await.1["task"]["id"].take());
    }
    let (mut pages, mut token) = (Vec::new(), String::new());
    while pages.is_empty() || !token.is_empty() {
        let (_, page) = fetch(gateway.get(&format!("/a2a/agent/tasks?includeArtifacts=true&pageToken={token}"))).await;
        let tasks = page["tasks"].as_array().unwrap();
        assert!(tasks.iter().all(|task| answer_of(task) == answer) && page["totalSize"] == 5);
        pages.push(tasks.iter().map(|task| task["id"].clone()).collect::<Vec<_>>());
        token = page["nextPageToken"].as_str().unwrap().into();
    }
    assert_eq!(pages, [&ids[..2], &ids[2..4], &ids[4..]]);
}

#[derive(Clone, PartialEq, prost::Message)]
struct SendMessageRequest {
    #[prost(message, tag = "2")]
    message: Option<Message>,
}

#[tokio::test]
async fn a_message_that_came_over_grpc_is_counted_beside_its_delegation_while_its_client_waits() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
    let gateway = exposing(&agent).await;
    let parts = vec![Part::text(prose(8 * MIB))];
    let message = Some(Message { message_id: "m".into(), role: Role::User.into(), parts, ..Message::default() });
    let mut grpc = tonic::client::Grpc::new(gateway.channel());
    grpc.ready().await.unwrap();
    let path = "/lf.a2a.v1.A2AService/SendMessage".try_into().unwrap();
    let codec = tonic_prost::ProstCodec::<_, ()>::default();
    let both_are_counted = |used| (16 * MIB..20 * MIB).contains(&(used as usize));
    tokio::select! {
        biased;
        reply = grpc.unary(tonic::Request::new(SendMessageRequest { message }), path, codec) => panic!("{reply:?}"),
        () = until_metric(&gateway, "baton_memory_used_bytes", both_are_counted) => {}
    }
}
