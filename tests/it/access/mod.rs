//! Who may call, and what each caller may reach.

mod doors;
mod jwt;
mod keys;
mod tickets;
mod users;
mod web;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

pub(crate) use self::jwt::Signer;
use crate::support::wire::*;
use crate::support::*;

const ALICE: &str = "alice-0123456789abcdef";
const BOB: &str = "bob-0123456789abcdef";

async fn answering() -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([status("completed").says("ok")])).await
}

/// A config with two agents: `agent`, which is exposed, and `other`.
fn config(agent: &ScriptedAgent, more: &str) -> String {
    format!("agents: {{ agent: {{ url: '{0}', expose: true }}, other: {{ url: '{0}' }} }}\n{more}", agent.url())
}

async fn status_of(request: RequestBuilder) -> u16 {
    within("a reply", request.send()).await.unwrap().status().as_u16()
}

/// The names of the agents that a request's caller may use, or the message that it is refused with.
pub(crate) async fn agents_of(request: RequestBuilder) -> String {
    let (_, reply) = fetch(request).await;
    let names = reply["agents"].as_array().into_iter().flatten().filter_map(|agent| agent["name"].as_str());
    reply["error"]["message"].as_str().map_or_else(|| names.collect::<Vec<_>>().join(" "), str::to_owned)
}

/// Replaces a file in the gateway's working directory at one stroke.
pub(crate) fn replace(gateway: &Gateway, name: &str, contents: impl AsRef<[u8]>) {
    let draft = gateway.config_file().with_file_name("draft");
    std::fs::write(&draft, contents).unwrap();
    std::fs::rename(&draft, draft.with_file_name(name)).unwrap();
}

pub(crate) async fn logged(gateway: &Gateway, text: &str) {
    until(text, || gateway.process.stderr().contains(text)).await;
}
