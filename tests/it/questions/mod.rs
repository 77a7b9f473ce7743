//! The inbox, `wait_for_answer` and `approvers`.

mod guard;
mod inbox;
mod waiting;

use serde_json::{Value, json};

use crate::support::wire::{chunk, status, task};
use crate::support::*;

const APP: &str = "app-0123456789abcdef";
const ONCALL: &str = "oncall-0123456789abcdef";
const OTHER: &str = "other-0123456789abcdef";
const ADMIN: &str = "admin-0123456789abcdef";

/// `agent` and `more` are further keys of the agent and of the config.
fn config(url: &str, agent: &str, more: &str) -> String {
    format!(
        "agents: {{ agent: {{ url: '{url}', expose: true, {agent} }} }}
callers:
  app: {{ api_keys: [{APP}], agents: [agent] }}
  oncall: {{ api_keys: [{ONCALL}], agents: [] }}
  other: {{ api_keys: [{OTHER}], agents: [agent] }}
  admin: {{ api_keys: [{ADMIN}], agents: ['*'], admin: true }}
{more}"
    )
}

fn asks() -> Reply {
    Reply::sse([task("working"), status("input-required").says("Where?").id("question")])
}

/// Asks at the start of a task, and replies so to an answer.
fn script(to_an_answer: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Script {
    let reply = move |sent: &Received| if sent.message()["taskId"].is_null() { asks() } else { to_an_answer(sent) };
    Script::new(Dialect::V1_0)
        .on_with(Call::Stream, reply)
        .on(Call::Get, Reply::json(task("input-required").says("Where?").id("question")))
}

fn repeats(sent: &Received) -> Reply {
    Reply::sse([status("working"), chunk(sent.text()), status("completed")])
}

/// One caller's HTTP calls.
#[derive(Clone, Copy)]
struct As<'a>(&'a Gateway, &'a str);

impl As<'_> {
    async fn get(self, path: &str) -> Value {
        fetch(self.0.get(path).bearer_auth(self.1)).await.1
    }

    async fn post(self, path: &str, body: Value) -> Value {
        fetch(self.0.post(path, body).bearer_auth(self.1)).await.1
    }

    async fn delegate(self, body: Value) -> Value {
        self.post("/v1/agents/agent:delegate", body).await
    }

    async fn delegation(self, id: &Value) -> Value {
        self.get(&format!("/v1/delegations/{}", id.as_str().unwrap())).await
    }

    async fn ended(self, id: &Value) -> Value {
        eventually("an end", async || Some(self.delegation(id).await).filter(|it| !it["endTime"].is_null())).await
    }

    async fn inbox(self) -> Vec<Value> {
        let page = self.get("/v1/questions").await;
        assert!(page["error"].is_null(), "{page}");
        page["questions"].as_array().cloned().unwrap_or_default()
    }

    async fn next_question(self) -> Value {
        eventually("a question", async || self.inbox().await.pop()).await
    }

    async fn answer(self, id: &Value, body: Value) -> Value {
        self.post(&format!("/v1/questions/{}:answer", id.as_str().unwrap()), body).await
    }

    async fn withdraw(self, id: &Value) -> Value {
        self.post(&format!("/v1/questions/{}:withdraw", id.as_str().unwrap()), json!({})).await
    }
}

fn reason(reply: &Value) -> &str {
    reply["error"]["reason"].as_str().unwrap_or_else(|| panic!("no error: {reply}"))
}
