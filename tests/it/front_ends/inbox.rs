//! Questions that someone else answers.

use super::*;

/// Answers the one question that waits, as soon as there is one, and gives its id.
async fn answer_from_the_inbox(gateway: &Gateway, answer: Value) -> String {
    let waiting =
        async || fetch(gateway.get("/v1/questions")).await.1["questions"][0]["id"].as_str().map(str::to_owned);
    let id = eventually("a question", waiting).await;
    assert_eq!(fetch(gateway.post(&format!("/v1/questions/{id}:answer"), answer)).await.0, 200);
    id
}

#[tokio::test]
async fn a_chat_shows_the_question_that_its_agent_waits_on_and_then_goes_on() {
    for client in [ChatClient::Node(false), ChatClient::Node(true), ChatClient::AgUi] {
        let agent = gated();
        let gateway =
            Gateway::start(&format!("agents: {{ agent: {{ url: '{}', wait_for_answer: true }} }}", agent.url())).await;
        let url = gateway.url("");
        let answering = answer_from_the_inbox(&gateway, json!({"text": "north"}));
        let (replies, id) = tokio::join!(client.chat(&url, json!([["ask", "more"]])), answering);
        assert_eq!(
            replies[0]["reasoning"].as_str().unwrap().trim(),
            format!("Waiting for an answer to question {id}: Which region?")
        );
        assert_eq!(
            [&replies[0]["content"], &replies[1]["content"]],
            ["You said: north", "You said: more"],
            "{client:?}"
        );
    }
}

#[tokio::test]
async fn a_question_that_was_answered_elsewhere_is_not_answered_again_and_its_chat_goes_on() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let asked = complete(&gateway, completion(&["delete"])).await;
    answer_from_the_inbox(&gateway, json!({"decision": {"approve": false}})).await;
    let (status, refusal) = fetch(gateway.post(COMPLETIONS, completion(&["delete", content(&asked), "yes"]))).await;
    assert_eq!((status, &refusal["error"]["code"]), (400, &json!("QUESTION_CLOSED")));
    complete(&gateway, completion(&["delete", content(&asked), "yes"])).await;
    assert!(agent.runs().iter().all(|run| run.request.decision.as_ref().is_none_or(|decision| !decision.approve)));
}
