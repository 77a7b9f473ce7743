//! Clients that are slow, idle or too many. Each test makes one limit short and the others endless.

use std::time::Duration;

use futures_util::stream;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::wire::*;
use crate::support::*;

const PROBE: &[u8] = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n";
/// The preface of HTTP/2, and empty settings.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

fn hasty(url: &str, short: &str, more: &str) -> Launch {
    let limits = ["handshake_timeout", "body_timeout", "send_timeout", "idle_timeout"];
    let limits = limits.map(|name| format!("{name}: {}", if name == short { "500ms" } else { "1d" })).join(", ");
    Gateway::launch(&format!("agents: {{ agent: {{ url: '{url}' }} }}\nlisten: {{ {limits}, {more} }}"))
}

async fn sending(address: std::net::SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(bytes).await.unwrap();
    socket
}

/// What the gateway sends until it closes the connection.
async fn rest_of(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = within("the connection to close", socket.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test]
async fn a_connection_that_stalls_before_its_first_request_is_closed() {
    let launch = hasty("http://a.invalid", "handshake_timeout", "tls: { cert_file: own.pem, key_file: own.pem }");
    let gateway = launch.file("own.pem", Authority::new("ours").issue("127.0.0.1")).start().await;
    let starts: [&[u8]; 4] = [b"", b"P", b"\x16\x03\x01\x02", &PROBE[..30]];
    let address = gateway.http;
    let stall = |start: &'static [u8]| async move { rest_of(sending(address, start).await).await };
    assert_eq!(futures_util::future::join_all(starts.map(stall)).await, [""; 4]);
}

#[tokio::test]
async fn an_idle_connection_is_closed_and_one_with_a_silent_stream_is_not() {
    let gate = Gate::new();
    let agent =
        ScriptedAgent::streaming(Reply::sse([task("working")]).wait(&gate).then([status("completed").says("ok")]));
    let agent = agent.await;
    let gateway = hasty(&agent.url(), "idle_timeout", "").start().await;
    // The channel connects again if a loaded machine lets it fall idle before its call.
    let live = eventually("a stream", async || {
        gateway.delegations().stream_delegate(ask("agent", "hi")).await.ok().map(|stream| Live::new(Ok(stream)))
    });
    let live = live.await;

    let (kept_alive, stalled) =
        (sending(gateway.http, PROBE).await, sending(gateway.http, &[PROBE, b"GET /"].concat()).await);
    let unused = sending(gateway.grpc, PREFACE).await;
    assert!(rest_of(kept_alive).await.starts_with("HTTP/1.1 200"));
    assert!(rest_of(stalled).await.starts_with("HTTP/1.1 200"));
    rest_of(unused).await;
    gate.open();
    assert_eq!(live.finish().await.checked().text, "ok");
}

#[tokio::test]
async fn a_body_that_never_ends_is_given_up_on_at_every_door() {
    let gateway = hasty("http://a.invalid", "body_timeout", "").start().await;
    let endless = || reqwest::Body::wrap_stream(stream::pending::<std::io::Result<Vec<u8>>>());
    for path in ["/v1/agents/agent:delegate", "/mcp"] {
        let (status, reply) = fetch(gateway.post(path, json!({})).body(endless())).await;
        assert!(status == 408 && reply.to_string().contains("listen.body_timeout"), "{status} {reply}");
    }
    let path = "/baton.v1.DelegationService/Delegate".try_into().unwrap();
    let mut grpc = tonic::client::Grpc::new(gateway.channel());
    grpc.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    let status = within("a refusal", grpc.client_streaming(tonic::Request::new(stream::pending()), path, codec)).await;
    assert_eq!(error_info(&status.unwrap_err()).reason, "DEADLINE_EXCEEDED");
}

#[tokio::test]
async fn a_reader_that_never_reads_loses_its_stream_alone_and_its_work_is_canceled() {
    let more = chunk(text("x".repeat(20_000))).append();
    let (gate, endless) = (Gate::new(), Reply::sse([task("working")]).trickle(more, Duration::from_millis(1)));
    let patient = Reply::sse([task("working")]).wait(&gate).then([status("completed").says("ok")]);
    let agent = Script::new(Dialect::V1_0).on(Call::Stream, patient).on(Call::Stream, endless).start().await;
    let gateway = hasty(&agent.url(), "send_timeout", "").start().await;
    let endpoint = tonic::transport::Endpoint::from_shared(gateway.grpc_url()).unwrap();
    let channel = endpoint.initial_stream_window_size(1 << 16).connect_lazy();
    let mut grpc = baton::proto::delegation_service_client::DelegationServiceClient::new(channel);
    let neighbor = Live::new(grpc.stream_delegate(ask("agent", "wait")).await);
    agent.first(Call::Stream).await;

    let unread = Live::new(grpc.stream_delegate(ask("agent", "flood")).await);
    until("a cancel", || agent.count(Call::Cancel) == 1).await;
    assert!(unread.finish().await.error.is_some());
    let head = "POST /v1/agents/agent:stream HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    let _unread =
        sending(gateway.http, format!("{head}\r\ncontent-length: 13\r\n\r\n{{\"text\":\"hi\"}}").as_bytes()).await;
    until("another cancel", || agent.count(Call::Cancel) == 2).await;
    until("both to be logged", || gateway.process.stderr().matches("listen.send_timeout").count() >= 2).await;

    gate.open();
    assert_eq!(neighbor.finish().await.checked().text, "ok");
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_until_one_is_free() {
    let gateway = hasty("http://a.invalid", "", "max_connections: 2").start().await;
    let held = [sending(gateway.http, b"").await, sending(gateway.http, b"").await];
    assert_eq!(rest_of(sending(gateway.http, b"").await).await, "");
    let on_the_other_listener = gateway.delegate(ask("nobody", "hi")).await.unwrap_err();
    assert_eq!(error_info(&on_the_other_listener).reason, "UNKNOWN_AGENT");
    drop(held);
    eventually("room", async || gateway.get("/healthz").send().await.ok()).await;
}
