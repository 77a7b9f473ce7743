//! A chat is known by its earlier messages.

use super::*;

const HELLO: [&str; 3] = ["hi", "You said: hi", "more"];

/// The text of the agent's latest message, and the first of its messages that had the same context.
fn latest(agent: &Internal) -> (String, usize) {
    let (sent, text) = (sent_to(agent), agent.runs().pop().unwrap().request.text);
    (text, sent.iter().position(|first| first.context_id == sent.last().unwrap().context_id).unwrap())
}

fn carried(reply: &str, new: &str) -> String {
    let earlier =
        format!("{{\"role\":\"user\",\"content\":\"hi\"}}\n{{\"role\":\"assistant\",\"content\":\"{reply}\"}}");
    format!("The conversation so far:\n{earlier}\n\nThe user's new message:\n\n{new}")
}

#[tokio::test]
async fn every_client_sends_only_what_is_new_and_answers_on_the_task() {
    for client in ChatClient::OPENAI {
        let agent = gated();
        let gateway = Gateway::before(&agent.url()).await;
        let replies = client.chat(&gateway.url(""), json!([["hi", "ask", "north", "delete", "Yes."]])).await;
        let approval = "Approve delete_pod with {\"pod\":\"web-1\"}?\n\nAnswer yes or no.";
        let contents: Vec<_> = replies.iter().map(|reply| reply["content"].as_str().unwrap()).collect();
        assert_eq!(contents, ["You said: hi", "Which region?", "You said: north", approval, "true"], "{client:?}");
        assert_eq!(replies[1]["reasoning"], "", "{client:?} shows a question once");
        let sent = sent_to(&agent);
        assert!(sent.iter().all(|request| request.context_id == sent[0].context_id), "{client:?}");
        assert!(sent[2].task_id == sent[1].task_id && sent[3].task_id != sent[1].task_id, "{client:?}");
    }
}

#[tokio::test]
async fn only_an_unmistakable_yes_or_no_is_a_decision() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    for (words, answer) in [("no", "false"), ("yes, but not web-1", "You said: yes, but not web-1"), ("YES!", "true")] {
        let asked = complete(&gateway, with(completion(&["delete"]), "user", "ann")).await;
        let reply = complete(&gateway, with(completion(&["delete", content(&asked), words]), "user", "ann")).await;
        assert_eq!((content(&reply), &reply["baton"]["task_id"]), (answer, &asked["baton"]["task_id"]));
    }
    complete(&gateway, completion(&["ask"])).await;
    assert_eq!(content(&complete(&gateway, completion(&["ask", "Which region?", "yes"])).await), "You said: yes");
}

#[tokio::test]
async fn an_edited_or_continued_history_starts_a_context_that_carries_it() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    complete(&gateway, completion(&["hi"])).await;
    complete(&gateway, completion(&["hi", "Edited", "more"])).await;
    assert_eq!(latest(&agent), (carried("Edited", "more"), 1));
    complete(&gateway, completion(&HELLO)).await;
    assert_eq!(latest(&agent), ("more".into(), 0));
    let branch = complete(&gateway, completion(&["hi", HELLO[1], "other"])).await;
    assert_eq!(latest(&agent), (carried(HELLO[1], "other"), 3));
    complete(&gateway, completion(&["hi", HELLO[1], "other", content(&branch), "on"])).await;
    assert_eq!(latest(&agent), ("on".into(), 3));
}

#[tokio::test]
async fn two_people_who_type_the_same_words_never_share_a_context() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    for body in [completion(&["hi"]), completion(&["hi"])] {
        complete(&gateway, body).await;
    }
    for context in [2, 3] {
        complete(&gateway, completion(&HELLO)).await;
        assert_eq!(latest(&agent), (carried(HELLO[1], "more"), context));
    }
    for user in ["ann", "bob"] {
        complete(&gateway, with(completion(&["hi"]), "user", user)).await;
    }
    for (user, context) in [("bob", 5), ("ann", 4)] {
        complete(&gateway, with(completion(&HELLO), "user", user)).await;
        assert_eq!(latest(&agent), ("more".into(), context));
    }
}

#[tokio::test]
async fn a_chat_goes_on_at_another_replica_and_after_a_restart() {
    let (peer, valkey) = (Peer::shared(Sdk::Python1).await, Valkey::start().await);
    let (one, other) = crate::replicas::pair(&valkey.url(), "10s", &[("agent", peer.url())]).await;
    let asked = complete(&one, completion(&["ask"])).await;
    let answered = complete(&other, completion(&["ask", "Which region?", "north"])).await;
    assert_eq!((content(&answered), &answered["baton"]["task_id"]), ("echo: north", &asked["baton"]["task_id"]));

    let mut alone = Gateway::before(&peer.url()).await;
    let first = complete(&alone, completion(&["hi"])).await;
    alone.terminate().await;
    alone.restart().await;
    let second = complete(&alone, completion(&["hi", "echo: hi", "more"])).await;
    assert_eq!((content(&second), &second["baton"]["context_id"]), ("echo: more", &first["baton"]["context_id"]));
}

#[tokio::test]
async fn a_chat_does_without_a_store_that_is_down() {
    let (agent, mut valkey) = (gated(), Valkey::start().await);
    let config =
        format!("agents: {{ agent: {{ url: '{}' }} }}\njournal: {{ valkey_url: '{}' }}", agent.url(), valkey.url());
    let gateway = Gateway::start(&config).await;
    valkey.kill();
    complete(&gateway, completion(&["hi"])).await;
    complete(&gateway, completion(&HELLO)).await;
    assert_eq!(latest(&agent), (carried(HELLO[1], "more"), 1));
}

#[tokio::test]
async fn one_who_stops_a_reply_is_not_taken_for_another_who_had_the_same_words() {
    let has_replied = std::sync::atomic::AtomicBool::new(false);
    let reply = move |sent: &Received| {
        let said = Reply::sse([task("working"), chunk(HELLO[1])]);
        let is_stopped = has_replied.swap(true, std::sync::atomic::Ordering::Relaxed) && sent.text() == "hi";
        if is_stopped { said.hold() } else { said.then([status("completed")]) }
    };
    let agent = Script::new(Dialect::V1_0).on_with(Call::Stream, reply).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    complete(&gateway, completion(&["hi"])).await;
    let mut stream = EventStream::open(gateway.post(COMPLETIONS, with(completion(&["hi"]), "stream", true))).await;
    while !stream.next().await.unwrap().data.to_string().contains(HELLO[1]) {}
    drop(stream);
    agent.first(Call::Cancel).await;
    complete(&gateway, completion(&HELLO)).await;
    assert_eq!(agent.received(Call::Stream).pop().unwrap().text(), carried(HELLO[1], "more"));
}
