//! What a request claims while it is read and held.

use std::time::Duration;

use tonic::codec::CompressionEncoding;

use super::*;

#[tokio::test]
async fn a_gzipped_request_is_counted_at_its_inflated_size() {
    let agent = answering("ok").await;
    let gateway = Gateway::limited(&agent.url(), "memory: 128MiB").await;
    let mut client = gateway.delegations().send_compressed(CompressionEncoding::Gzip);
    let refusal = client.delegate(ask("agent", &"x".repeat(40 * MIB))).await.unwrap_err();
    assert!(error_info(&refusal).reason == "TOO_LARGE" && refusal.message().contains("limits.memory"), "{refusal}");
    assert_held_once(&gateway, 0);

    let question = prose(2 * MIB);
    client.delegate(ask("agent", &question)).await.unwrap();
    assert!(agent.first(Call::Stream).await.text() == question);
}

#[tokio::test]
async fn a_slow_upload_keeps_only_what_it_has_sent_while_other_work_waits_and_still_ends() {
    let agent = answering("ok").await;
    let gateway = Gateway::limited(&agent.url(), "memory: 128MiB").await;
    let body = format!("{}{}", " ".repeat(21 * MIB), json!({"text": "go"}));
    let (start, mut rest) = body.as_bytes().split_at(100_000);
    let mut upload = stalled(&gateway, "POST /v1/agents/agent:delegate", body.len(), start).await;
    until_metric(&gateway, "baton_memory_used_bytes", |used| used >= (63 * MIB) as f64).await;

    let drip = async {
        while let Some(piece) = rest.split_off(..32 << 10) {
            upload.write_all(piece).await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let other = gateway.delegate(ask("agent", &prose(6 * MIB)));
    tokio::select! {
        biased;
        other = other => assert_eq!(other.unwrap().state(), State::Completed),
        () = drip => panic!("the other work waited for the whole upload"),
    }
    upload.write_all(rest).await.unwrap();
    let mut reply = [0; 12];
    within("the upload's reply", upload.read_exact(&mut reply)).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 200");
}
