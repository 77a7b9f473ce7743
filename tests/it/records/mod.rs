//! Finding work, erasing it, and the audit of both, on every store.

mod audit;
mod contexts;
mod erasure;
mod kept;
mod search;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::wire::{CONTEXT_ID, TASK_ID, chunk, status, task};
use crate::support::*;

const ADMIN: &str = "admin-0123456789abcdef";
const SHOP: &str = "shop-0123456789abcdef";
const BANK: &str = "bank-0123456789abcdef";

/// Where the work of a test is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kept {
    Memory,
    Sqlite,
    Valkey,
    /// In the memory of one replica, while another is asked about it.
    OnAReplica,
}

const EVERYWHERE: [Kept; 4] = [Kept::Memory, Kept::Sqlite, Kept::Valkey, Kept::OnAReplica];

/// A gateway for the callers `admin`, `shop` and `bank`. Its agent goes by a message's first word: `hold` says the
/// message and waits for `gate`, `ask` asks it back, `fail` fails with it, `recall` asks for more after a snapshot with
/// every such message, and anything else is echoed.
struct Stage {
    agent: ScriptedAgent,
    gate: Gate,
    gateway: Gateway,
    replica: Option<Gateway>,
    valkey: Option<Valkey>,
    kept: Kept,
}

impl Stage {
    async fn new(kept: Kept) -> Stage {
        Stage::with(kept, "").await
    }

    async fn with(kept: Kept, journal: &str) -> Stage {
        let gate = Gate::new();
        let held = gate.clone();
        let history = parking_lot::Mutex::new(Vec::new());
        let reply = move |received: &Received| {
            let (text, begun) = (received.text(), Reply::sse([task("working")]));
            match text.split(' ').next() {
                Some("hold") => begun.then([chunk(text)]).wait(&held).then([status("completed")]),
                Some("ask") => begun.then([status("input-required").says(text)]),
                Some("recall") => {
                    let mut history = history.lock();
                    history.push(received.message().clone());
                    let status_then = json!({"state": "TASK_STATE_WORKING"});
                    let snapshot =
                        json!({"id": TASK_ID, "contextId": CONTEXT_ID, "status": status_then, "history": *history});
                    Reply::sse([]).then_result(json!({"task": snapshot})).then([status("input-required").says("And?")])
                }
                Some("fail") => begun.then([status("failed").says("Out of marmalade")]),
                _ => begun.then([chunk(format!("echo {text}")), status("completed")]),
            }
        };
        let agent = Script::new(Dialect::V1_0).on_with(Call::Stream, reply).start().await;
        let valkey = if matches!(kept, Kept::Valkey | Kept::OnAReplica) { Some(Valkey::start().await) } else { None };
        let url = valkey.as_ref().map(|valkey| format!("valkey_url: '{}', ", valkey.url())).unwrap_or_default();
        let config = format!(
            "agents: {{ agent: {{ url: '{0}' }}, other: {{ url: '{0}' }} }}\njournal: {{ {url}{journal} }}\ncallers:
              admin: {{ api_keys: [{ADMIN}], agents: [other], admin: true }}
              shop: {{ api_keys: [{SHOP}], agents: ['*'] }}
              bank: {{ api_keys: [{BANK}], agents: [agent] }}",
            agent.url()
        );
        let gateway = Gateway::start(&config).await;
        let replica = if valkey.is_some() { Some(Gateway::start(&config).await) } else { None };
        let stage = Stage { agent, gate, gateway, replica, valkey, kept };
        for gateway in [&stage.gateway, stage.desk()] {
            let is_up = async || (fetch(gateway.get("/v1/delegations").bearer_auth(SHOP)).await.0 == 200).then_some(());
            eventually("the journal to answer", is_up).await;
        }
        stage
    }

    /// The gateway that is asked about work: another than the one that ran it, if there are two.
    fn desk(&self) -> &Gateway {
        self.replica.as_ref().unwrap_or(&self.gateway)
    }

    fn sending(&self, key: &str, verb: &str, mut request: Value) -> RequestBuilder {
        request["detach"] = matches!(self.kept, Kept::Sqlite | Kept::Valkey).into();
        let agent = request["agent"].as_str().unwrap_or("agent");
        self.gateway.post(&format!("/v1/agents/{agent}:{verb}"), request.clone()).bearer_auth(key)
    }

    /// Runs a delegation to its outcome, and gives its id.
    async fn run(&self, key: &str, request: Value) -> String {
        let (status, reply) = fetch(self.sending(key, "delegate", request)).await;
        assert_eq!(status, 200, "{reply}");
        reply["id"].as_str().unwrap().to_owned()
    }

    /// Starts work that holds, and gives its stream, its id and its parent token.
    async fn hold(&self, key: &str, request: Value) -> (EventStream, String, String) {
        let text = request["text"].as_str().unwrap().to_owned();
        let mut stream = EventStream::open(self.sending(key, "stream", request)).await;
        let id = stream.next().await.unwrap().data["delegationId"].as_str().unwrap().to_owned();
        while !stream.next().await.unwrap().data.to_string().contains(&text) {}
        let received = self.agent.received(Call::Stream).into_iter().find(|it| it.text() == text).unwrap();
        (stream, id, received.message()["metadata"]["baton.parent"].as_str().unwrap().to_owned())
    }

    async fn call(&self, key: &str, method: Method, path: &str) -> (u16, Value) {
        fetch(self.desk().http_client().request(method, self.desk().url(path)).bearer_auth(key)).await
    }

    async fn get(&self, key: &str, id: &str) -> (u16, Value) {
        self.call(key, Method::GET, &format!("/v1/delegations/{id}")).await
    }

    async fn erase(&self, key: &str, id: &str) -> (u16, Value) {
        self.call(key, Method::DELETE, &format!("/v1/delegations/{id}")).await
    }

    /// The ids on every page of a search, and how many pages there were.
    async fn pages(&self, key: &str, query: &str) -> (Vec<String>, usize) {
        let (mut ids, mut token) = (Vec::new(), String::new());
        for pages in 1.. {
            let (status, page) =
                self.call(key, Method::GET, &format!("/v1/delegations?{query}&pageToken={token}")).await;
            assert_eq!(status, 200, "{page}");
            ids.extend(
                page["delegations"].as_array().into_iter().flatten().map(|it| it["id"].as_str().unwrap().to_owned()),
            );
            let Some(next) = page["nextPageToken"].as_str() else { return (ids, pages) };
            token = next.to_owned();
        }
        unreachable!()
    }

    async fn found(&self, key: &str, query: &str) -> Vec<String> {
        self.pages(key, query).await.0
    }

    /// All of an ended delegation's events.
    async fn events(&self, id: &str) -> Vec<Value> {
        let watch = self.desk().get(&format!("/v1/delegations/{id}/events")).bearer_auth(ADMIN);
        EventStream::open(watch).await.finish().await.into_iter().map(|sent| sent.data).collect()
    }

    async fn cli(&self, key: &str, args: &[&str]) -> Finished {
        run(baton().args(args).env("BATON_GATEWAY", self.desk().grpc_url()).env("BATON_TOKEN", key)).await
    }
}
