//! Web pages: `Host`, `Origin` and CORS.

use reqwest::Method;

use super::*;

const APP: &str = "https://app.test";

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_at_every_path_of_both_listeners() {
    let agent = answering().await;
    let gateway = Gateway::start(&config(&agent, "")).await;
    let foreign = [
        ("host", "site.test"),
        ("host", "localhost.site.test:7411"),
        ("origin", "https://site.test"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
    ];
    let paths = ["/v1/agents/agent:delegate", "/mcp", "/a2a/agent", "/metrics", "/"].map(|path| gateway.url(path));
    for url in paths.into_iter().chain([gateway.grpc_url() + "/baton.v1.AgentService/ListAgents"]) {
        for (name, value) in foreign {
            for method in [Method::GET, Method::POST, Method::OPTIONS] {
                let (status, reply) = fetch(gateway.http_client().request(method, &url).header(name, value)).await;
                assert_eq!((status, &reply["error"]["reason"]), (403, &json!("PERMISSION_DENIED")), "{url} {value}");
            }
        }
    }
    assert_eq!(agent.messages(), 0);

    let page = gateway.url("");
    let own = [("host", "localhost:7411"), ("host", "[::1]"), ("origin", page.as_str())];
    for (name, value) in own {
        assert_eq!(status_of(gateway.get("/v1/agents").header(name, value)).await, 200, "{value}");
    }
    let link = gateway.get("/v1/openapi.json").header("sec-fetch-site", "cross-site");
    assert_eq!(status_of(link.header("sec-fetch-dest", "document")).await, 200);
}

#[tokio::test]
async fn grpc_is_held_to_the_same_hosts() {
    let gateway = Gateway::start("listen: { allowed_hosts: [baton.test] }").await;
    for (authority, reason) in [("http://baton.test:7410", None), ("http://site.test", Some("PERMISSION_DENIED"))] {
        let endpoint = tonic::transport::Endpoint::from_shared(gateway.grpc_url()).unwrap();
        let channel = endpoint.origin(authority.parse().unwrap()).connect_lazy();
        let mut agents = baton::proto::agent_service_client::AgentServiceClient::new(channel);
        let refusal = agents.list_agents(baton::proto::ListAgentsRequest::default()).await.err();
        assert_eq!(refusal.map(|status| error_info(&status).reason).as_deref(), reason);
    }
}

#[tokio::test]
async fn an_allowed_origin_passes_preflight_and_can_read_every_reply() {
    let agent = answering().await;
    let more =
        format!("callers: {{ a: {{ api_keys: [{ALICE}], agents: ['*'] }} }}\nlisten: {{ allowed_origins: ['{APP}'] }}");
    let gateway = Gateway::start(&config(&agent, &more)).await;
    let path = "/v1/agents/agent:stream";
    let preflight = gateway.http_client().request(Method::OPTIONS, gateway.url(path));
    let preflight = preflight.header("access-control-request-method", "POST");
    let preflight = preflight.header("access-control-request-headers", "authorization,content-type");
    let post = || gateway.post(path, json!({"text": "hi"}));
    for (request, status) in [(preflight, 204), (post(), 401), (post().bearer_auth(ALICE), 200)] {
        let response = request.header("origin", APP).send().await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["access-control-allow-origin"], APP);
        assert_eq!(response.headers()["vary"], "Origin");
        if status == 204 {
            assert_eq!(response.headers()["access-control-allow-headers"], "authorization,content-type");
        }
    }
    assert_eq!(status_of(post().bearer_auth(ALICE).header("origin", "https://app.test:8443")).await, 403);
}
