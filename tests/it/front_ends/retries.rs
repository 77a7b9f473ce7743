//! Clients try again by themselves, and that never runs an agent twice.

use super::*;

fn answering(text: &str) -> Reply {
    Reply::sse([task("working"), chunk(text), status("completed")])
}

#[tokio::test]
async fn no_client_repeats_a_request_that_may_have_run() {
    let agent = Script::new(Dialect::V1_0).on_with(Call::Stream, |message| match message.text() {
        "fail" => Reply::sse([task("working"), status("failed").says("No luck.")]),
        "proxy" => Reply::http(502, "text/plain", ""),
        _ => Reply::sse([task("working"), chunk("Half")]).then_error(-32603, "crashed"),
    });
    let agent = agent.start().await;
    for (index, client) in ChatClient::OPENAI.into_iter().enumerate() {
        let gateway = Gateway::before(&agent.url()).await;
        let replies = client.chat(&gateway.url(""), json!([["fail"], ["proxy"], ["crash"]])).await;
        let codes: Vec<_> = replies.iter().map(|reply| reply["error"].as_str()).collect();
        assert_eq!(codes, ["AGENT_FAILED", "AGENT_UNAVAILABLE", "AGENT_ERROR"].map(Some), "{client:?}");
        assert_eq!(agent.messages(), 3 * (index + 1), "{client:?}");
    }
}

#[tokio::test]
async fn every_client_tries_again_when_it_is_turned_away_and_keeps_its_place() {
    for client in ChatClient::OPENAI {
        let agent = Script::new(Dialect::V1_0)
            .on(Call::Stream, Reply::sse([task("working"), status("input-required").says("Where?")]))
            .on(Call::Stream, Reply::http(429, "text/plain", "").header("retry-after", "1"))
            .on(Call::Stream, answering("Booked."));
        let agent = agent.start().await;
        let gateway = Gateway::before(&agent.url()).await;
        let replies = client.chat(&gateway.url(""), json!([["go", "north"]])).await;
        assert_eq!(replies[1]["content"], "Booked.", "{client:?}: {replies:?}");
        let answer = agent.received(Call::Stream).pop().unwrap();
        assert_eq!((answer.text(), &answer.message()["taskId"]), ("north", &json!(TASK_ID)), "{client:?}");
    }
}

#[tokio::test]
async fn a_refusal_says_how_long_to_wait() {
    let agent = ScriptedAgent::streaming(Reply::http(429, "text/plain", "").header("retry-after", "7")).await;
    let gateway = Gateway::before(&agent.url()).await;
    for streams in [false, true] {
        let reply = gateway.post(COMPLETIONS, with(completion(&["hi"]), "stream", streams)).send().await.unwrap();
        let header = |name: &str| reply.headers()[name].to_str().unwrap();
        assert_eq!((reply.status().as_u16(), header("retry-after"), header("x-should-retry")), (429, "7", "true"));
    }
}

#[tokio::test]
async fn a_retry_after_a_broken_connection_is_not_sent() {
    for client in [ChatClient::Python(false), ChatClient::Node(false), ChatClient::Vercel(false)] {
        let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
        let gateway = Gateway::before(&agent.url()).await;
        let proxy = Proxy::to(gateway.http).await;
        let cutting = async {
            agent.first(Call::Stream).await;
            proxy.cut();
        };
        let url = proxy.url();
        let (replies, ()) = tokio::join!(client.chat(&url, json!([["go"]])), cutting);
        assert_eq!((&replies[0]["error"], agent.messages()), (&json!("DELIVERY_UNKNOWN"), 1), "{client:?}");
    }
}

#[tokio::test]
async fn a_retry_whose_first_attempt_never_arrived_is_sent() {
    let agent = ScriptedAgent::streaming(answering("ok")).await;
    let gateway = Gateway::before(&agent.url()).await;
    let retry = || gateway.post(COMPLETIONS, completion(&["hi"])).header("x-stainless-retry-count", "1");
    assert_eq!([fetch(retry()).await.0, fetch(retry()).await.0], [200, 424]);
}

#[tokio::test]
async fn a_repeat_with_an_idempotency_key_gets_the_first_reply() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let send = async |key: &str, texts: &[&str]| {
        let request = gateway.post(COMPLETIONS, completion(texts)).header("idempotency-key", key);
        fetch(request.header("x-stainless-retry-count", "1")).await
    };
    for (key, texts) in [("one", &["ask"][..]), ("two", &["ask", "Which region?", "north"][..])] {
        let (first, repeat) = (send(key, texts).await.1, send(key, texts).await.1);
        assert_eq!((content(&repeat), &repeat["id"]), (content(&first), &first["id"]));
    }
    assert_eq!(agent.runs().into_iter().map(|run| run.request.text).collect::<Vec<_>>(), ["ask", "north"]);
    let (status, reused) = send("one", &["other"]).await;
    assert_eq!((status, &reused["error"]["code"]), (400, &json!("REQUEST_ID_REUSED")));
}
