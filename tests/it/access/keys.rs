//! API keys, loopback, what is public, and what it takes to listen beyond loopback.

use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::*;

fn alice() -> String {
    format!("callers:\n  alice: {{ api_keys: [{ALICE}], agents: [agent] }}\n")
}

#[tokio::test]
async fn a_key_goes_in_either_header_and_its_absence_is_a_challenge() {
    let agent = answering().await;
    let gateway = Gateway::start(&config(&agent, &alice())).await;
    let list = || gateway.get("/v1/agents");
    assert_eq!(agents_of(list().header("authorization", format!("bearer {ALICE}"))).await, "agent");
    assert_eq!(agents_of(list().header("x-api-key", ALICE)).await, "agent");
    assert_eq!(status_of(list().basic_auth(ALICE, Some(ALICE))).await, 401);
    let refused = list().send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["www-authenticate"].to_str().unwrap()), (401, "Bearer"));
}

#[tokio::test]
async fn cards_and_probes_are_public_and_cards_name_the_schemes() {
    let agent = answering().await;
    let gateway = Gateway::start(&config(&agent, &alice())).await;
    let (_, card) = fetch(gateway.get("/a2a/agent/.well-known/agent-card.json")).await;
    assert_eq!(card["security"], json!([{"bearer": []}, {"apiKey": []}]));
    assert_eq!(card["securitySchemes"]["apiKey"]["name"], "x-api-key");
    let health = HealthClient::new(gateway.channel()).check(HealthCheckRequest::default()).await;
    assert!(health.is_ok(), "{health:?}");
    let large = HealthClient::new(gateway.channel()).check(HealthCheckRequest { service: "x".repeat(8192) }).await;
    assert_eq!(large.unwrap_err().code(), tonic::Code::OutOfRange);
    let expected = [
        ("/healthz", 200),
        ("/readyz", 200),
        ("/a2a/other/.well-known/agent-card.json", 404),
        ("/a2a/agent/tasks/.well-known/agent-card.json", 401),
        ("/a2a/agent/extendedAgentCard", 401),
        ("/v1/gateway", 401),
        ("/nothing", 401),
    ];
    for (path, status) in expected {
        assert_eq!(status_of(gateway.get(path)).await, status, "{path}");
    }
}

#[tokio::test]
async fn metrics_are_for_this_machine_for_callers_of_every_agent_and_for_the_probes_listener() {
    let agent = answering().await;
    let callers = format!("{}  bob: {{ api_keys: [{BOB}], agents: ['*'] }}", alice());
    let gateway = Gateway::launch(&config(&agent, &callers)).arg("--probes=127.0.0.1:0").start().await;
    let from_afar = || gateway.get("/metrics").header("x-forwarded-for", "192.0.2.1");
    assert_eq!(status_of(gateway.get("/metrics")).await, 200);
    assert_eq!(status_of(from_afar()).await, 401);
    assert_eq!(status_of(from_afar().bearer_auth(ALICE)).await, 403);
    assert_eq!(status_of(from_afar().bearer_auth(BOB)).await, 200);

    let probes = gateway.logs().iter().find_map(|line| Some(line["probes"].as_str()?.to_owned())).unwrap();
    for (path, status) in [("/metrics", 200), ("/healthz", 200), ("/readyz", 200), ("/v1/agents", 404), ("/", 404)] {
        let request = gateway.http_client().get(format!("http://{probes}{path}"));
        assert_eq!(status_of(request.header("x-forwarded-for", "192.0.2.1")).await, status, "{path}");
    }
}

#[tokio::test]
async fn loopback_is_a_caller_only_for_a_direct_request_with_no_credentials() {
    let agent = answering().await;
    let more =
        format!("{}  app: {{ loopback: true, agents: [other] }}\nlisten: {{ allowed_hosts: [baton.test] }}", alice());
    let gateway = Gateway::start(&config(&agent, &more)).await;
    let list = || gateway.get("/v1/agents");
    assert_eq!(agents_of(list()).await, "other");
    assert_eq!(agents_of(list().bearer_auth(ALICE)).await, "agent");
    for (name, value) in [("authorization", "Bearer wrong"), ("host", "baton.test"), ("forwarded", "for=192.0.2.1")] {
        assert_eq!(status_of(list().header(name, value)).await, 401, "{name}");
    }
}

#[tokio::test]
async fn a_forwarded_header_may_hold_the_agents_credentials_and_never_the_gateways_key() {
    let agent = answering().await;
    let agents =
        format!("agents: {{ agent: {{ url: '{}', forward_headers: [Authorization, x-api-key] }} }}", agent.url());
    let gateway = Gateway::start(&format!("{agents}\n{}", alice())).await;
    let send = || gateway.post("/v1/agents/agent:delegate", json!({"text": "hi"}));
    assert_eq!(status_of(send().bearer_auth("of-a-user")).await, 401);
    assert_eq!(status_of(send().bearer_auth("of-a-user").header("x-api-key", ALICE)).await, 200);
    assert_eq!(status_of(send().bearer_auth(ALICE).header("x-api-key", "of-a-user")).await, 200);
    let [first, second] = agent.received(Call::Stream).try_into().unwrap();
    assert_eq!((first.header("authorization"), first.header("x-api-key")), (Some("Bearer of-a-user"), None));
    assert_eq!((second.header("authorization"), second.header("x-api-key")), (None, Some("of-a-user")));
}

#[tokio::test]
async fn keys_rotate_in_their_file_and_callers_follow_a_reload_but_never_vanish() {
    let agent = answering().await;
    let callers =
        |agents| config(&agent, &format!("callers: {{ app: {{ api_keys_file: keys, agents: [{agents}] }} }}"));
    let gateway = Gateway::launch(&callers("agent")).file("keys", format!("# old\r\n{ALICE}\r\n")).start().await;
    let with = async |key| agents_of(gateway.get("/v1/agents").bearer_auth(key)).await;
    assert_eq!(with(ALICE).await, "agent");

    replace(&gateway, "keys", BOB);
    eventually("the new key", async || (with(BOB).await == "agent").then_some(())).await;
    assert!(with(ALICE).await.contains("no valid key"));
    replace(&gateway, "baton.yaml", callers("other"));
    logged(&gateway, "config reloaded").await;
    assert_eq!(with(BOB).await, "other");

    replace(&gateway, "keys", "short");
    replace(&gateway, "baton.yaml", config(&agent, ""));
    logged(&gateway, "line 1 is not a key").await;
    logged(&gateway, "removing the last one needs a restart").await;
    assert_eq!((with(BOB).await.as_str(), status_of(gateway.get("/v1/agents")).await), ("other", 401));
    replace(&gateway, "keys", "");
    eventually("the key to be revoked", async || with(BOB).await.contains("no valid key").then_some(())).await;
}

#[tokio::test]
async fn settings_that_would_let_the_wrong_callers_in_are_refused() {
    let jwt = "issuer: i, audience: a, subjects: [s]";
    let cases = [
        ("listen: { http: '0.0.0.0:0' }".to_owned(), "--allow-unauthenticated"),
        ("listen: { grpc: '[::]:0' }".into(), "listen.grpc: [::]:0 is not loopback"),
        (alice() + "listen: { allow_unauthenticated: true }", "cannot be set together"),
        (alice() + &format!("  twin: {{ api_keys: [{ALICE}], agents: [] }}"), "already stands for a caller"),
        ("callers: { a: { loopback: true } }".into(), "callers.a.agents: is required"),
        ("callers: { a: { agents: [] } }".into(), "needs one of api_keys"),
        ("callers: { a: { agents: [], api_keys: [short] } }".into(), "at least 16"),
        ("callers: { a: { agents: [], api_keys_file: gone } }".into(), "callers.a.api_keys_file: cannot read gone"),
        ("callers: { a: { agents: [], certificate_names: [a] } }".into(), "needs listen.tls.client_ca_file"),
        (
            format!("callers: {{ a: {{ agents: [], jwt: {{ {jwt}, jwks: {{ url: 'http://a.invalid' }} }} }} }}"),
            "https://",
        ),
        (
            format!("callers: {{ a: {{ agents: [], jwt: {{ {jwt}, jwks: {{ file: baton.yaml }} }} }} }}"),
            "not a JWK set",
        ),
        ("listen: { tls: { cert_file: baton.yaml, key_file: baton.yaml } }".into(), "listen.tls: key_file holds no"),
        ("listen: { allowed_origins: ['https://*.a.test'] }".into(), "no `*`"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let baton_with = async |config: &str, args: &[&str]| {
        std::fs::write(folder.path().join("baton.yaml"), config).unwrap();
        run(baton().args(args).arg("--config=baton.yaml").current_dir(&folder)).await
    };
    for (config, complaint) in &cases {
        for args in [&["serve", "--state-dir=state"][..], &["check"]] {
            let ended = baton_with(config, args).await;
            assert!(!ended.status.success() && ended.stderr.contains(complaint), "{config}: {ended:?}");
        }
    }
    let exposed = "listen:\n  http: 0.0.0.0:0\n";
    let valid = [
        alice() + exposed,
        format!("{exposed}  allow_unauthenticated: true"),
        "listen: { probes: '0.0.0.0:0' }".into(),
    ];
    for config in valid {
        baton_with(&config, &["check", "--offline"]).await.success();
    }
}
