//! Agents with several replicas that share nothing.

mod balancer;
mod health;
mod rollout;
mod routing;

use std::fs;

use baton::proto::{Agent, DelegateRequest, Delegation, GetAgentRequest};

use crate::support::wire::*;
use crate::support::*;

/// The config of one agent at these URLs and weights. `more` is further keys of the agent.
fn listing(endpoints: &[(String, u32)], more: &str) -> String {
    let entries: Vec<_> = endpoints.iter().map(|(url, weight)| format!("{{url: '{url}', weight: {weight}}}")).collect();
    format!("agents: {{ agent: {{ endpoints: [{}], {more} }} }}\n", entries.join(", "))
}

fn evenly(urls: impl IntoIterator<Item = String>) -> String {
    listing(&urls.into_iter().map(|url| (url, 1)).collect::<Vec<_>>(), "")
}

async fn reload(gateway: &Gateway, config: &str) {
    let reloads = || gateway.process.stderr().matches("config reloaded").count();
    let (before, next) = (reloads(), gateway.config_file().with_extension("next"));
    fs::write(&next, config).unwrap();
    fs::rename(next, gateway.config_file()).unwrap();
    until("the reload", || reloads() > before).await;
}

async fn described(gateway: &Gateway) -> Agent {
    gateway.agents().get_agent(GetAgentRequest { name: "agent".into() }).await.unwrap().into_inner()
}

async fn answering(text: &str) -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([status("completed").says(text)])).await
}

/// Replicas of `tests/interop/remembering.py`.
async fn remembering(count: usize, args: &[&str]) -> Vec<Peer> {
    let start = async |_| Peer::spawn(python(Python::Sdk1, "tests/interop/remembering.py").args(args)).await;
    futures_util::future::join_all((0..count).map(start)).await
}

fn in_task(of: &Delegation, text: &str) -> DelegateRequest {
    DelegateRequest { task_id: of.task_id.clone(), ..ask("agent", text) }
}

fn in_context(of: &Delegation, text: &str) -> DelegateRequest {
    DelegateRequest { context_id: of.context_id.clone(), ..ask("agent", text) }
}

fn text_of(delegation: &Delegation) -> &str {
    &delegation.outcome.as_ref().unwrap().text
}
