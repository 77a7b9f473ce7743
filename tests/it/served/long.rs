//! A task of many turns, of which a reply with a short history reads only some.

use super::*;

/// Asks each message back, after an artifact if the message begins with `keep`.
async fn asking_agent() -> ScriptedAgent {
    let reply = |sent: &Received| {
        let (text, begun) = (sent.text(), Reply::sse([wire::status("working")]));
        let begun = if text.starts_with("keep") { begun.then([wire::chunk(text).id(text)]) } else { begun };
        begun.then([wire::status("input-required").says(format!("{text}?"))])
    };
    Script::new(Dialect::V1_0).on_with(Call::Stream, reply).start().await
}

fn with_history(mut task: Value, length: usize) -> Value {
    let history = task["history"].as_array_mut().unwrap();
    history.drain(..history.len().saturating_sub(length));
    if history.is_empty() {
        task.as_object_mut().unwrap().remove("history");
    }
    task
}

/// Gives the whole task.
async fn assert_excerpts_agree(gateway: &Gateway, task: &Value) -> Value {
    let whole = call(gateway, "GetTask", id(task)).await;
    for length in [0, 1, 2, 3, 5, 1000] {
        let excerpt = call(gateway, "GetTask", json!({ "id": task["id"], "historyLength": length })).await;
        assert_eq!(excerpt, with_history(whole.clone(), length), "historyLength {length}");
    }
    whole
}

#[tokio::test]
async fn a_short_history_is_the_end_of_the_whole_one_and_comes_with_every_artifact() {
    let (agent, valkey) = (asking_agent().await, Valkey::start().await);
    for journal in [json!({}), json!({ "valkey_url": valkey.url() })] {
        let config = json!({ "agents": { "agent": { "url": agent.url(), "expose": true } }, "journal": journal });
        let gateway = Gateway::start(&config.to_string()).await;
        let task = send(&gateway, say("keep1")).await;
        for text in ["a", "keep2", "b", "keep3", "c", "d", "inbox", "keep4", "e", "f"] {
            if text == "inbox" {
                let asked = fetch(gateway.get("/v1/questions")).await.1["questions"][0]["id"].take();
                let path = format!("/v1/questions/{}:answer", asked.as_str().unwrap());
                assert_eq!(fetch(gateway.post(&path, json!({ "text": text }))).await.0, 200);
                let status = async || call(&gateway, "GetTask", id(&task)).await["status"]["message"].take();
                eventually("the question", async || (super::text(&status().await) == "inbox?").then_some(())).await;
                assert_excerpts_agree(&gateway, &task).await;
            } else {
                let mut params = reply_to(&task, text);
                params["configuration"]["historyLength"] = 0.into();
                let reply = send(&gateway, params).await;
                let whole = assert_excerpts_agree(&gateway, &task).await;
                assert_eq!((&reply["artifacts"], &reply["contextId"]), (&whole["artifacts"], &task["contextId"]));
            }
        }
        assert_eq!(answer(&assert_excerpts_agree(&gateway, &task).await), "keep1keep2keep3keep4");

        // The turn that leads back to the others has gone.
        let turn = fetch(gateway.get("/v1/delegations?query=keep4")).await.1["delegations"][0]["id"].take();
        let erase = gateway.http_client().delete(gateway.url(&format!("/v1/delegations/{}", turn.as_str().unwrap())));
        assert_eq!(fetch(erase).await.0, 200);
        assert_eq!(answer(&assert_excerpts_agree(&gateway, &task).await), "keep1keep2keep3");
    }
}

#[tokio::test]
async fn turns_are_still_counted_after_one_that_was_answered_in_the_inbox() {
    let agent = asking_agent().await;
    let config = json!({ "agents": { "agent": { "url": agent.url(), "expose": true } } });
    let gateway = Gateway::start(&config.to_string()).await;
    let task = send(&gateway, say("first")).await;
    let follow_up = async |history_length: u32| {
        let mut params = reply_to(&task, "more");
        params["configuration"]["historyLength"] = history_length.into();
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params });
        fetch(gateway.post("/a2a/agent", request).header("a2a-version", "1.0")).await.1["error"].is_null()
    };
    for _ in 0..8 {
        assert!(follow_up(0).await);
    }
    let asked = fetch(gateway.get("/v1/questions")).await.1["questions"][0]["id"].take();
    fetch(gateway.post(&format!("/v1/questions/{}:answer", asked.as_str().unwrap()), json!({ "text": "inbox" }))).await;
    let status = async || call(&gateway, "GetTask", id(&task)).await["status"]["message"].take();
    eventually("the question", async || (text(&status().await) == "inbox?").then_some(())).await;
    assert!(follow_up(4).await);
    while agent.messages() <= 256 && follow_up(0).await {}
    assert_eq!(agent.messages(), 256);
}
