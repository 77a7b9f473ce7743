//! Bad requests, bad replies and limits: each gets its own status, and a message that a person can act on.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use baton::proto::{DelegateRequest, GetAgentRequest, Health, Part, State, event::Kind, part::Content};
use prost::Message;
use serde_json::json;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::support::wire::{Update, chunk, data, file, message, status, task};
use crate::support::{Call, ClosedPort, Dialect, Gateway, Peer, Reply, Script, ScriptedAgent, Sdk, ask, error_info};

#[track_caller]
fn assert_refused(status: &Status, code: Code, reason: &str, says: &[&str]) {
    assert_eq!((status.code(), error_info(status).reason.as_str()), (code, reason), "{}", status.message());
    for words in says {
        assert!(status.message().contains(words), "{:?} does not say {words:?}", status.message());
    }
}

fn says_ok() -> Reply {
    Reply::sse([task("working"), chunk("ok"), status("completed")])
}

fn with_part(part: Part) -> DelegateRequest {
    DelegateRequest { parts: vec![part], ..ask("agent", "mirror") }
}

fn raw(bytes: Vec<u8>) -> Part {
    Part { content: Some(Content::Raw(bytes.into())), ..Part::default() }
}

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

mod requests {
    use super::*;

    #[tokio::test]
    async fn unknown_agent_lists_the_known_ones() {
        let port = ClosedPort::new();
        let url = port.url();
        let gateway =
            Gateway::start(&format!("agents: {{ planner: {{ url: '{url}' }}, coder: {{ url: '{url}' }} }}")).await;
        for name in ["planer", &url, &"x".repeat(100_000)] {
            let status = gateway.delegate(ask(name, "go")).await.unwrap_err();
            assert_refused(&status, Code::NotFound, "UNKNOWN_AGENT", &["planner", "coder"]);
        }
    }

    #[tokio::test]
    async fn malformed_request_names_its_field_and_reaches_no_agent() {
        let agent = ScriptedAgent::streaming(says_ok()).await;
        let gateway = Gateway::before(&agent.url()).await;
        let good = || ask("agent", "go");
        let timeout = |seconds| Some(prost_types::Duration { seconds, nanos: 0 });
        let requests = [
            ("agent", ask("", "go")),
            ("text", ask("agent", "")),
            ("parts[0]", with_part(Part::default())),
            ("parts[0]", with_part(Part::data("{not json"))),
            ("parts[0]", with_part(Part::data(r#"1},{"text":"smuggled""#))),
            ("parts[0]", with_part(Part::data(nested(100_000)))),
            ("parts[0]", with_part(Part { metadata: "[]".into(), ..Part::text("x") })),
            ("metadata", DelegateRequest { metadata: "[1]".into(), ..good() }),
            ("metadata", DelegateRequest { metadata: nested(101), ..good() }),
            ("request_metadata", DelegateRequest { request_metadata: "{".into(), ..good() }),
            ("timeout", DelegateRequest { timeout: timeout(-1), ..good() }),
            ("request_id", DelegateRequest { request_id: "x".repeat(257), ..good() }),
            ("history_length", DelegateRequest { history_length: Some(-1), ..good() }),
            ("extensions", DelegateRequest { extensions: vec!["a\r\nx-admin: yes".into()], ..good() }),
        ];
        for (field, request) in requests {
            let status = gateway.delegate(request).await.expect_err(field);
            assert_refused(&status, Code::InvalidArgument, "INVALID_REQUEST", &[field]);
        }
        assert_eq!(agent.messages(), 0);

        let endless = gateway.delegate(DelegateRequest { timeout: timeout(i64::MAX), ..good() }).await;
        assert!(endless.as_ref().err().is_none_or(|status| status.code() == Code::InvalidArgument), "{endless:?}");
        gateway.delegate(with_part(Part::data(nested(90)))).await.unwrap();
    }
}

mod agents {
    use super::*;

    async fn failure_of(reply: Reply) -> Status {
        let agent = ScriptedAgent::streaming(reply).await;
        let seen = Gateway::before(&agent.url()).await.stream(ask("agent", "go")).await;
        assert_eq!(seen.checked().state(), State::Failed);
        assert_eq!(error_info(seen.status()).metadata["delegation_id"], seen.id());
        assert!(seen.status().message().starts_with("agent \"agent\": "), "{:?}", seen.status());
        seen.status().clone()
    }

    #[tokio::test]
    async fn each_http_status_has_its_own_reason() {
        let page = format!("<html><title>Oops</title>{}</html>", "<p>filler</p>".repeat(10_000));
        let statuses = [
            (200, Code::Unknown, "BAD_REPLY", "HTML"),
            (401, Code::Unauthenticated, "AGENT_UNAUTHENTICATED", "401"),
            (403, Code::PermissionDenied, "AGENT_FORBIDDEN", "403"),
            (413, Code::ResourceExhausted, "TOO_LARGE", "413"),
            (429, Code::ResourceExhausted, "AGENT_RATE_LIMITED", "429"),
            (502, Code::Unavailable, "AGENT_UNAVAILABLE", "502"),
        ];
        for (http, code, reason, says) in statuses {
            let status = failure_of(Reply::http(http, "text/html", page.clone())).await;
            assert_refused(&status, code, reason, &[says]);
            assert!(!status.message().contains("<p>"), "{status:?}");
        }
    }

    #[tokio::test]
    async fn rate_limit_says_when_to_try_again() {
        let status = failure_of(Reply::http(429, "text/plain", "slow down").header("retry-after", "7")).await;
        assert_eq!(status.get_details_retry_info().unwrap().retry_delay.unwrap().as_secs(), 7);
    }

    #[tokio::test]
    async fn each_json_rpc_error_has_its_own_reason() {
        let errors = [
            (-32602, Code::InvalidArgument, "AGENT_REFUSED_REQUEST"),
            (-32603, Code::Internal, "AGENT_ERROR"),
            (-32001, Code::NotFound, "TASK_NOT_FOUND"),
        ];
        for (json_rpc, code, reason) in errors {
            assert_refused(&failure_of(Reply::error(json_rpc, "its words")).await, code, reason, &["its words"]);
        }
    }

    #[tokio::test]
    async fn huge_error_message_still_fits_in_a_status() {
        let status = failure_of(Reply::error(-32603, &"語".repeat(500_000))).await;
        assert_refused(&status, Code::Internal, "AGENT_ERROR", &["語"]);
    }

    #[tokio::test]
    async fn refused_connection_names_the_address_and_no_secret() {
        let port = ClosedPort::new();
        let mut gateway = Gateway::before(&format!("{}/?key=hunter2", port.url())).await;
        let status = gateway.delegate(ask("agent", "go")).await.unwrap_err();
        assert_refused(&status, Code::Unavailable, "AGENT_UNREACHABLE", &[&port.address.to_string(), "refused"]);

        let agent = gateway.agents().get_agent(GetAgentRequest { name: "agent".into() }).await.unwrap().into_inner();
        assert_eq!(agent.health(), Health::Unavailable);
        gateway.terminate().await;
        let told = format!("{status:?} {agent:?} {}", gateway.process.stderr());
        assert!(!told.contains("hunter2"), "{told}");
    }

    #[tokio::test]
    async fn untrusted_certificate_is_named_as_the_cause() {
        let signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into());
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let acceptor = TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![signed.cert.der().clone()], key).unwrap()));
        let port = ClosedPort::new();
        let (url, listener) = (format!("https://{}", port.address), port.listen());
        let _serving = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                drop(acceptor.accept(socket).await);
            }
        }));

        let status = Gateway::before(&url).await.delegate(ask("agent", "go")).await.unwrap_err();
        assert_refused(&status, Code::FailedPrecondition, "AGENT_UNTRUSTED", &["certificate"]);
    }

    #[tokio::test]
    async fn redirect_to_another_origin_is_not_followed() {
        let elsewhere = ScriptedAgent::streaming(says_ok()).await;
        let status = failure_of(Reply::http(307, "text/plain", "").header("location", &elsewhere.url())).await;
        assert!(status.message().contains("redirect"), "{status:?}");
        assert_eq!(elsewhere.messages() + elsewhere.count(Call::Other), 0);
    }
}

mod limits {
    use super::*;

    fn twenty_mebibytes() -> Vec<u8> {
        (0..=250).cycle().take(20 << 20).collect()
    }

    #[tokio::test]
    async fn file_of_20_mib_passes_both_ways() {
        let bytes = twenty_mebibytes();
        let agent =
            ScriptedAgent::streaming(Reply::sse([task("working"), chunk(file(&bytes)), status("completed")])).await;
        let seen = Gateway::before(&agent.url()).await.stream(with_part(raw(bytes.clone()))).await;
        assert_eq!(seen.checked().state(), State::Completed);

        let sent = agent.first(Call::Stream).await;
        assert!(sent.message()["parts"][1]["raw"] == BASE64_STANDARD.encode(&bytes));
        let carried = seen.events.iter().find_map(|event| match &event.kind {
            Some(Kind::ArtifactUpdate(update)) => update.artifact.as_ref(),
            _ => None,
        });
        assert!(carried.unwrap().parts == [raw(bytes)]);
        assert!(seen.outcome().encoded_len() < 1024, "a streamed outcome does not repeat the file");
    }

    #[tokio::test]
    async fn file_of_20_mib_comes_back_whole_from_a_real_agent() {
        let (peer, part) = (Peer::start(Sdk::Python1).await, raw(twenty_mebibytes()));
        let delegation = Gateway::before(&peer.url()).await.delegate(with_part(part.clone())).await.unwrap();
        assert!(delegation.outcome.unwrap().artifacts[0].parts == [part]);
    }

    #[tokio::test]
    async fn request_over_the_limit_is_refused_even_if_it_compresses_well() {
        let agent = ScriptedAgent::streaming(says_ok()).await;
        let gateway = Gateway::limited(&agent.url(), "request_size: 1MiB").await;
        for mut client in [gateway.delegations(), gateway.delegations().send_compressed(CompressionEncoding::Gzip)] {
            let status = client.delegate(with_part(raw(vec![0; 2 << 20]))).await.unwrap_err();
            assert_refused(&status, Code::ResourceExhausted, "TOO_LARGE", &["request_size"]);
        }
        assert_eq!(agent.messages(), 0);
        gateway.delegate(with_part(raw(vec![0; 1 << 19]))).await.unwrap();
    }

    #[tokio::test]
    async fn event_over_the_limit_is_refused_before_it_ends() {
        let endless = vec![b'x'; 2 << 20];
        let stream = Reply::sse([task("working"), chunk("Half")]).raw("data: \"").raw(endless.clone()).hold();
        let agent = ScriptedAgent::streaming(stream).await;
        let gateway = Gateway::limited(&agent.url(), "event_size: 1MiB").await;
        let seen = gateway.stream(ask("agent", "go")).await;
        assert_eq!(seen.checked().text, "Half");
        assert_refused(seen.status(), Code::ResourceExhausted, "TOO_LARGE", &["event_size"]);
        agent.first(Call::Cancel).await;

        let agent = ScriptedAgent::streaming(Reply::http(200, "application/json", "\"").raw(endless).hold()).await;
        let status =
            Gateway::limited(&agent.url(), "event_size: 1MiB").await.delegate(ask("agent", "go")).await.unwrap_err();
        assert_refused(&status, Code::ResourceExhausted, "TOO_LARGE", &["event_size"]);
    }

    #[tokio::test]
    async fn endless_answer_is_stopped_at_the_limit_in_any_form() {
        let words = "x".repeat(10_000);
        let forms = [chunk(&words).append(), chunk(file(words.as_bytes())).append(), chunk(&words).append().lane("u1")];
        for form in forms {
            let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).repeat(form, usize::MAX)).await;
            let gateway = Gateway::limited(&agent.url(), "answer_size: 1MiB").await;
            let seen = gateway.stream(ask("agent", "go")).await;
            assert!(seen.checked().text.len() <= (1 << 20) + words.len());
            assert_refused(seen.status(), Code::ResourceExhausted, "TOO_LARGE", &["answer_size"]);
            agent.first(Call::Cancel).await;
        }
    }

    #[tokio::test]
    async fn progress_messages_and_data_count_towards_the_limit_too() {
        let forms: [fn(String) -> Update; 3] = [
            |words| status("working").says(words),
            |words| message(words),
            |words| chunk(data(json!({"words": words}))).append(),
        ];
        for (index, form) in forms.into_iter().enumerate() {
            let updates = (0..300).map(|number| form(format!("{number:x>10000}")));
            let agent =
                ScriptedAgent::streaming(Reply::sse([task("working")]).then(updates).then([status("completed")])).await;
            let seen = Gateway::limited(&agent.url(), "answer_size: 1MiB").await.stream(ask("agent", "go")).await;
            assert!(seen.error.is_some(), "form {index} is not limited");
            assert_refused(seen.status(), Code::ResourceExhausted, "TOO_LARGE", &["answer_size"]);
        }
    }

    #[tokio::test]
    async fn endless_events_that_add_nothing_to_the_answer_do_not_fill_the_disk() {
        let call = json!({"type": "tool_use", "name": "x", "input": {"words": "x".repeat(10_000)}});
        let reply = Reply::sse([task("working")]).repeat(status("working").says(data(call)), usize::MAX);
        let agent = ScriptedAgent::streaming(reply).await;
        let gateway = Gateway::limited(&agent.url(), "journal_size: 1MiB").await;
        let seen = gateway.stream(DelegateRequest { detach: true, ..ask("agent", "go") }).await;
        seen.checked();
        assert_refused(seen.status(), Code::ResourceExhausted, "TOO_LARGE", &["journal_size"]);
        agent.first(Call::Cancel).await;
    }

    #[tokio::test]
    async fn agents_own_size_limit_is_explained() {
        for (sdk, size) in [(Sdk::JavaScript1, 200_000), (Sdk::Python0_3, 20 << 20)] {
            let gateway = Gateway::before(&Peer::shared(sdk).await.url()).await;
            let status = gateway.delegate(with_part(raw(vec![7; size]))).await.unwrap_err();
            assert!(status.message().to_lowercase().contains("too large"), "{sdk:?}: {status:?}");
            assert_eq!(gateway.delegate(ask("agent", "hi")).await.unwrap().outcome.unwrap().text, "echo: hi");
        }
    }

    #[tokio::test]
    async fn endless_card_is_not_read_for_ever() {
        let card = Reply::http(200, "application/json", "\"").raw(vec![b'x'; 16 << 20]).hold();
        let agent = Script::new(Dialect::V1_0).on(Call::Card, card).on(Call::Stream, says_ok()).start().await;
        let gateway = Gateway::before(&agent.url()).await;
        let found = gateway.agents().get_agent(GetAgentRequest { name: "agent".into() }).await.unwrap().into_inner();
        assert_eq!(found.card, "");
        assert!(found.error.is_some() || !found.warnings.is_empty(), "{found:?}");
    }

    #[tokio::test]
    async fn event_nested_too_deep_is_refused() {
        let event = |depth| {
            let artifact = format!(r#"{{"artifactId":"d","parts":[{{"data":{}}}]}}"#, nested(depth));
            format!(
                "data: {{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{{\"artifactUpdate\":{{\"artifact\":{artifact}}}}}}}\n\n"
            )
        };
        let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).raw(event(90)).raw(event(200_000))).await;
        let seen = Gateway::before(&agent.url()).await.stream(ask("agent", "go")).await;
        assert_refused(seen.status(), Code::ResourceExhausted, "TOO_LARGE", &["json_depth"]);
        assert_eq!(seen.checked().artifacts[0].parts, [Part::data(nested(90))]);
    }

    #[tokio::test]
    async fn too_many_lanes_end_the_delegation() {
        let lanes = (0..10).map(|number| chunk("x").lane(&format!("u{number}")));
        let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).then(lanes).hold()).await;
        let seen = Gateway::limited(&agent.url(), "lanes: 4").await.stream(ask("agent", "go")).await;
        assert_eq!((seen.checked().state(), seen.lanes().len()), (State::Failed, 4));
        assert!(seen.status().message().contains("limits.lanes"), "{:?}", seen.status());
    }
}
