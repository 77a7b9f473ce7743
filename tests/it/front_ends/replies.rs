//! What OpenAI's clients are shown, and what the agent is sent.

use super::*;

/// The `content` and the `reasoning_content` of a stream.
async fn streamed(gateway: &Gateway, text: &str) -> (String, String) {
    let reply = gateway.post(COMPLETIONS, with(completion(&[text]), "stream", true)).send().await.unwrap();
    let body = within("the stream", reply.text()).await.unwrap();
    let chunks = body.strip_suffix("data: [DONE]\n\n").unwrap().lines().filter_map(|line| line.strip_prefix("data: "));
    let deltas: Vec<_> = chunks.map(|chunk| chunk.parse::<Value>().unwrap()["choices"][0]["delta"].take()).collect();
    let sum = |field: &str| deltas.iter().filter_map(|delta| delta[field].as_str()).collect();
    (sum("content"), sum("reasoning_content"))
}

async fn playing(updates: impl IntoIterator<Item = Update>) -> (ScriptedAgent, Gateway) {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).then(updates).then([status("completed")])).await;
    let gateway = Gateway::before(&agent.url()).await;
    (agent, gateway)
}

#[tokio::test]
async fn every_client_gets_the_answer_as_content_and_the_rest_as_reasoning() {
    let agent = busy().await;
    let gateway = Gateway::before(&agent.url()).await;
    for client in ChatClient::OPENAI {
        let reply = client.chat(&gateway.url(""), json!([["go"]])).await.remove(0);
        assert_eq!((&reply["content"], &reply["tokens"]), (&json!("All booked."), &json!([7, 3])), "{client:?}");
        let lines: Vec<_> = reply["reasoning"].as_str().unwrap().lines().collect();
        for line in ["Let me see.", "[flights] One flight.", "[hotels] Two hotels.", "Calling notify {}"] {
            assert_eq!(lines.iter().filter(|shown| **shown == line).count(), 1, "{client:?} {line}: {lines:#?}");
        }
    }
}

#[tokio::test]
async fn the_answer_and_progress_arrive_while_the_agent_works() {
    let gate = Gate::new();
    let first = Reply::sse([task("working"), chunk("Half"), status("working").says("Searching")]);
    let agent = ScriptedAgent::streaming(first.wait(&gate).then([status("completed")])).await;
    let gateway = Gateway::before(&agent.url()).await;
    let mut stream = EventStream::open(gateway.post(COMPLETIONS, with(completion(&["go"]), "stream", true))).await;
    for delta in [
        json!({"role": "assistant", "content": ""}),
        json!({"content": "Half"}),
        json!({"reasoning_content": "Searching"}),
    ] {
        assert_eq!(stream.next().await.unwrap().data["choices"][0]["delta"], delta);
    }
    drop(stream);
    assert_eq!(agent.first(Call::Cancel).await.body["params"]["id"], TASK_ID, "leaving cancels the work");
}

#[tokio::test]
async fn a_status_that_turns_out_to_be_the_answer_is_shown_once() {
    let (_agent, gateway) = playing([status("working").says("It rains.")]).await;
    assert_eq!(streamed(&gateway, "go").await, ("It rains.".into(), String::new()));
    let whole = complete(&gateway, completion(&["go"])).await;
    assert_eq!(whole["choices"][0]["message"], json!({"role": "assistant", "content": "It rains.", "refusal": null}));
}

#[tokio::test]
async fn a_rewritten_answer_follows_its_draft_once_and_alone_is_the_whole_reply() {
    let (_agent, gateway) = playing([chunk("Draft"), chunk("Second"), chunk("Final"), chunk(" word").append()]).await;
    assert_eq!(streamed(&gateway, "go").await.0, "Draft\n\nFinal word");
    assert_eq!(content(&complete(&gateway, completion(&["go"])).await), "Final word");
}

#[tokio::test]
async fn an_answer_that_its_agent_sent_twice_is_not_streamed_a_third_time() {
    let chunks = [chunk("It is "), chunk("raining.").append(), chunk("It is raining.").append()];
    let reply = Reply::sse([task("working")]).then(chunks).then([status("completed").says("It is raining.")]);
    let agent = ScriptedAgent::streaming(reply).await;
    let gateway = Gateway::before(&agent.url()).await;
    assert_eq!(streamed(&gateway, "go").await.0, "It is raining.".repeat(2));
    assert_eq!(content(&complete(&gateway, completion(&["go"])).await), "It is raining.");
}

#[tokio::test]
async fn a_question_that_comes_as_an_artifact_is_shown_only_in_words() {
    let interrupt = chunk(data(json!({"id": "i1", "value": "Which warehouse?"}))).name("Interrupt");
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), interrupt, status("input-required")])).await;
    let gateway = Gateway::before(&agent.url()).await;
    assert_eq!(streamed(&gateway, "go").await, ("Which warehouse?".into(), String::new()));
}

#[tokio::test]
async fn a_large_answer_is_whole_and_its_chat_goes_on() {
    let answer = "line \"é\"\n".repeat(200_000);
    let (agent, gateway) = playing([chunk(&*answer)]).await;
    assert!(content(&complete(&gateway, completion(&["whole"])).await) == answer);
    assert!(streamed(&gateway, "live").await.0 == answer);
    complete(&gateway, completion(&["live", &answer, "more"])).await;
    assert!(agent.received(Call::Stream)[2].text() == "more");
}

#[tokio::test]
async fn images_and_files_become_parts_and_the_agent_is_told_the_user() {
    let (agent, gateway) = playing([chunk("ok")]).await;
    let parts = json!([
        {"type": "text", "text": "Look:"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AP8="}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.JPG?size=2"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAE="}},
        {"type": "input_audio", "input_audio": {"data": "AAI=", "format": "mp3"}},
    ]);
    let body =
        json!({"model": "agent", "user": "ann", "temperature": 0, "messages": [{"role": "user", "content": parts}]});
    let reply = complete(&gateway, body).await;
    let sent = json!([
        {"text": "Look:"},
        {"raw": "AP8=", "mediaType": "image/png"},
        {"url": "https://example.com/a.JPG?size=2", "mediaType": "image/jpeg"},
        {"raw": "AAE=", "mediaType": "application/pdf", "filename": "a.pdf"},
        {"raw": "AAI=", "mediaType": "audio/mpeg"},
    ]);
    assert_eq!(agent.first(Call::Stream).await.message()["parts"], sent);
    let path = format!("/v1/delegations/{}", reply["baton"]["delegation_id"].as_str().unwrap());
    assert_eq!(fetch(gateway.get(&path)).await.1["user"], "ann");
}

#[tokio::test]
async fn an_agents_files_and_data_end_its_reply() {
    let agent = Internal::scenarios(&Gate::new());
    let gateway = Gateway::before(&agent.url()).await;
    let shown = "[report](data:application/octet-stream;base64,AP8=)\n\n```json\n{\"order\":9007199254740993}\n```";
    assert_eq!(streamed(&gateway, "files").await.0, shown);
}

#[tokio::test]
async fn a_request_that_cannot_be_served_is_refused_with_its_cause() {
    let (agent, gateway) = playing([]).await;
    let saying = |part: Value| json!({"model": "agent", "messages": [{"role": "user", "content": [part]}]});
    for (body, status, words) in [
        (with(completion(&["hi"]), "model", "gpt-5"), 404, "known agents: agent"),
        (json!({"messages": []}), 400, "missing field `model`"),
        (json!([]), 400, "a JSON object"),
        (completion(&["hi", "Hello"]), 400, "must end with a message of the user"),
        (completion(&[""]), 400, "that has content"),
        (with(completion(&["hi"]), "n", 2), 400, "`n` must be 1"),
        (with(completion(&["hi"]), "tool_choice", "required"), 400, "only its own tools"),
        (saying(json!({"type": "text", "text": 1})), 400, "messages[0].content[0].text"),
        (saying(json!({"type": "file", "file": {"file_id": "f"}})), 400, "needs `file.file_data`"),
        (saying(json!({"type": "image_url", "image_url": {"url": "data:;base64,*"}})), 400, "not base64"),
    ] {
        let (got, reply) = fetch(gateway.post(COMPLETIONS, body)).await;
        assert!(got == status && reply["error"]["message"].as_str().unwrap().contains(words), "{got} {reply}");
        assert_eq!(reply["error"]["code"], if status == 404 { "model_not_found" } else { "INVALID_REQUEST" });
    }
    assert_eq!(agent.messages(), 0);
}
