//! Plants a secret of every kind, makes things fail in ways that repeat them, and looks for them everywhere.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::access::Signer;
use crate::support::wire::*;
use crate::support::*;

/// In every secret that the test chooses.
const MARK: &str = "PLANTED";
const KEY: &str = "PLANTED-key-of-a-caller";
const FAILURES: [&str; 9] =
    ["page", "text", "unauthorized", "redirect", "rpc", "midstream", "malformed", "failed", "rejected"];

/// All that a request carried, as a careless server would repeat it.
fn echo(request: &Received) -> String {
    let basic = request.header("authorization").and_then(|value| value.strip_prefix("Basic "));
    let decoded = basic.map(|pair| String::from_utf8(BASE64_STANDARD.decode(pair).unwrap()).unwrap());
    let secret = |name: &&String| !["host", "accept", "content-type", "traceparent"].contains(&name.as_str());
    let values: Vec<_> = request.headers.keys().filter(secret).map(|name| &request.headers[name]).collect();
    format!("echo {decoded:?} {} {values:?} {}", request.path, request.message()["metadata"])
}

/// Fails in the way that the message names.
fn fail(request: &Received) -> Reply {
    let said = echo(request);
    match request.text() {
        "page" => Reply::http(500, "text/html", format!("<html><body>{said}</body></html>")),
        "unauthorized" => Reply::http(401, "application/json", json!({"error": {"message": said}}).to_string()),
        "redirect" => Reply::http(302, "text/plain", said).header("location", &format!("/login{}", request.path)),
        "rpc" => Reply::error(-32603, &said),
        "midstream" => Reply::sse([task("working")]).then_error(-32603, &said),
        "malformed" => Reply::http(200, "application/json", "").then_result(json!({"task": said})),
        "failed" => Reply::sse([task("working"), status("failed").says(text(said))]),
        "rejected" => Reply::json(task("rejected").says(data(json!({"error": said})))),
        _ => Reply::http(502, "text/plain", said),
    }
}

/// Everything that was shown or kept, by where.
#[derive(Default)]
struct Haystack(Vec<(String, String)>);

impl Haystack {
    fn add(&mut self, place: &str, text: impl std::fmt::Debug) {
        self.0.push((place.into(), format!("{text:?}")));
    }

    async fn add_reply(&mut self, request: reqwest::RequestBuilder) -> Value {
        let response = within("a reply", request.send()).await.unwrap();
        let place = response.url().path().to_owned();
        self.add(&place, response.headers());
        let body = within("a body", response.text()).await.unwrap();
        self.add(&place, &body);
        body.parse().unwrap_or_default()
    }

    fn add_files(&mut self, folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match path.is_dir() {
                true => self.add_files(&path),
                false => self.0.push(("store".into(), String::from_utf8_lossy(&fs::read(path).unwrap()).into())),
            }
        }
    }

    fn holds(&self, place: &str, text: &str) -> bool {
        self.0.iter().any(|(other, all)| other == place && all.contains(text))
    }

    fn assert_free_of(&self, secrets: &[String]) {
        let leaks = self.0.iter().filter_map(|(place, all)| {
            let at = secrets.iter().find_map(|secret| all.find(secret))?;
            Some(format!(
                "{place}: {}",
                &all[all.floor_char_boundary(at.saturating_sub(150))..all.floor_char_boundary(at + 60)]
            ))
        });
        let leaks: Vec<_> = leaks.collect();
        assert!(leaks.is_empty(), "{} leaks: {:#?}", leaks.len(), &leaks[..leaks.len().min(12)]);
    }
}

/// Runs every failure through every door, with `journal` as that section of the config.
async fn provoke(journal: &str) -> (Haystack, Vec<String>, Gateway) {
    // With a query in its URL, the script takes every request for `Other`.
    let agent =
        Script::new(Dialect::V1_0).on_with(Call::Stream, fail).on_with(Call::Other, |request| match &*request.path {
            "/token" => Reply::http(200, "application/json", r#"{"access_token": "PLANTED-access-token"}"#),
            _ => fail(request),
        });
    let agent = agent.start().await;
    let (collector, signer, closed) = (Collector::start().await, Signer::ec("one"), ClosedPort::new());
    let (at, closed) = (agent.address, closed.address);
    let oauth2 = |path| {
        format!("{{ oauth2: {{ token_url: 'http://{at}{path}', client_id: baton, client_secret: PLANTED-client }} }}")
    };
    let config = format!(
        "journal: {{ {journal} }}
telemetry: {{ record_content: true }}
callers:
  app: {{ agents: ['*'], api_keys: ['${{KEY}}'], jwt: {} }}
  late: {{ agents: [], jwt: {} }}
tools:
  tool: {{ agent: headers, headers: {{ x-tool: PLANTED-tool-header }} }}
agents:
  headers:
    url: http://{at}
    headers: {{ x-fixed: 'quoted\"PLANTED-fixed', cookie: 'a=PLANTED-one; b=PLANTED-two' }}
    forward_headers: [x-user]
    credentials: {{ bearer_file: bearer, api_key: PLANTED-agent-key }}
    expose: {{ push_hosts: ['{at}'], push_key: PLANTED-push-key-0123456789abcdefghij }}
  oauth: {{ url: 'http://{at}', credentials: {} }}
  tokenless: {{ url: 'http://{at}', credentials: {} }}
  userinfo: {{ url: 'http://user:PLANTED-password@{at}' }}
  query: {{ url: 'http://{at}/?key=PLANTED-query', protocol: '1.0', breaker: {{ failures: 0 }} }}
  down: {{ url: 'http://user:PLANTED-password@{closed}/?key=PLANTED-query' }}",
        Signer::setting("system:*", "file: jwks.json"),
        Signer::setting("late", &format!("url: 'http://{at}/jwks?key=PLANTED-jwks', bearer_file: bearer")),
        oauth2("/token"),
        oauth2("/refuse?key=PLANTED-token-url"),
    );
    let launch = Gateway::launch(&config).file("bearer", "PLANTED-bearer-file").file("jwks.json", signer.jwks());
    let launch = launch.envs(collector.env("grpc")).env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=PLANTED-collector");
    let mut gateway = launch.env("KEY", KEY).env("BATON_LOG", "trace").start().await;
    let (token, expired) = (signer.token(json!({})), signer.token(json!({"exp": 1})));
    let mut found = Haystack::default();

    let post = |path: &str, body| gateway.post(path, body).bearer_auth(&token).header("x-user", "PLANTED-forwarded");
    let get = |path: &str| gateway.get(path).header("x-api-key", KEY);
    let rpc = |path, method, params| {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        post(path, call).header("accept", "application/json, text/event-stream")
    };
    for failure in FAILURES {
        for name in ["headers", "oauth", "tokenless", "userinfo", "query", "down"] {
            found.add_reply(post(&format!("/v1/agents/{name}:stream"), json!({"text": failure, "detach": true}))).await;
        }
        let mut request = tonic::Request::new(ask("headers", failure));
        request.metadata_mut().insert("x-api-key", KEY.parse().unwrap());
        found.add("gRPC", gateway.delegate(request).await);
        found.add_reply(rpc("/mcp", "tools/call", json!({"name": "tool", "arguments": {"request": failure}}))).await;
        let webhook = json!({
            "url": format!("http://{at}/PLANTED-hook"),
            "token": "PLANTED-push-token",
            "authentication": {"scheme": "Bearer", "credentials": "PLANTED-push-credentials"},
        });
        let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": failure}]});
        let params = json!({"message": message, "configuration": {"taskPushNotificationConfig": webhook}});
        found.add_reply(rpc("/a2a/headers", "SendMessage", params)).await;
    }
    until("a notification", || agent.received(Call::Other).iter().any(|it| it.path == "/PLANTED-hook")).await;
    for wrong in ["PLANTED-wrong-key", &expired] {
        found.add_reply(gateway.get("/v1/agents?key=PLANTED-misplaced").bearer_auth(wrong)).await;
    }
    for path in [
        "/v1/agents",
        "/v1/tools",
        "/v1/gateway",
        "/metrics",
        "/a2a/headers/.well-known/agent-card.json",
        "/a2a/headers/tasks",
    ] {
        found.add_reply(get(path)).await;
    }
    let listed = found.add_reply(get("/v1/delegations?pageSize=500")).await;
    for id in listed["delegations"].as_array().unwrap().iter().map(|each| each["id"].as_str().unwrap()) {
        found.add_reply(get(&format!("/v1/delegations/{id}"))).await;
        found.add_reply(get(&format!("/v1/delegations/{id}/events"))).await;
    }
    gateway.terminate().await;
    found.add("log", gateway.process.stderr());
    found.add("spans", collector.exports().iter().map(|export| &export.request).collect::<Vec<_>>());

    // The search means something only if the secrets were used, and the echoes came through.
    let sent = [agent.received(Call::Stream), agent.received(Call::Other)].concat();
    let all_sent = format!("{sent:?}");
    for kind in ["access-token", "tool-header", "forwarded", "bearer-file", "agent-key", "query", "jwks", "push-token"]
    {
        assert!(all_sent.contains(&format!("PLANTED-{kind}")), "{kind} was never sent");
    }
    assert!(["log", "spans", "gRPC", "/mcp", "/v1/delegations"].iter().all(|place| found.holds(place, "echo")));
    let parents = sent.iter().filter_map(|it| it.message()["metadata"]["baton.parent"].as_str()?.split('.').nth(1));
    let basics = sent.iter().filter_map(|it| it.header("authorization")?.strip_prefix("Basic "));
    let signatures = [&token, &expired].map(|token| token.rsplit('.').next().unwrap());
    let secrets = parents.chain(basics).chain(signatures).chain([MARK]).map(str::to_owned).collect();
    (found, secrets, gateway)
}

#[tokio::test]
async fn no_secret_reaches_a_log_a_span_a_metric_a_reply_or_sqlite() {
    let (mut found, secrets, gateway) = provoke("").await;
    found.add_files(gateway.state_dir());
    assert!(found.holds("store", "echo"));
    found.assert_free_of(&secrets);
}

async fn protected_valkey() -> Valkey {
    let valkey = Valkey::start().await;
    let mut socket = tokio::net::TcpStream::connect(valkey.address).await.unwrap();
    socket.write_all(b"CONFIG SET requirepass PLANTED-valkey\r\n").await.unwrap();
    assert_eq!(socket.read_u8().await.unwrap(), b'+');
    valkey
}

#[tokio::test]
async fn no_secret_reaches_valkey() {
    let mut valkey = protected_valkey().await;
    let (mut found, secrets, _) = provoke(&format!("valkey_url: 'redis://:PLANTED-valkey@{}'", valkey.address)).await;
    valkey.kill();
    found.add_files(valkey.folder());
    assert!(found.holds("store", "echo"));
    found.assert_free_of(&secrets);
}

#[tokio::test]
async fn a_valkey_that_refuses_or_is_down_does_not_give_its_password_away() {
    let (valkey, closed) = (protected_valkey().await, ClosedPort::new());
    for address in [valkey.address, closed.address] {
        let journal = format!("journal: {{ valkey_url: 'redis://:PLANTED-wrong@{address}' }}");
        let launch = Gateway::launch(&format!("{journal}\nagents: {{ a: {{ url: 'http://{}' }} }}", closed.address));
        let (mut gateway, mut found) = (launch.env("BATON_LOG", "trace").start().await, Haystack::default());
        let refusal = found.add_reply(gateway.post("/v1/agents/a:start", json!({"text": "hi"}))).await;
        assert_eq!(refusal["error"]["reason"], "JOURNAL_UNAVAILABLE");
        gateway.terminate().await;
        found.add("log", gateway.process.stderr());
        found.assert_free_of(&[MARK.into()]);
    }
}
