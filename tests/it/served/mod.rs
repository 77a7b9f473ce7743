//! Exposed agents, as A2A clients see them.

mod callers;
mod clients;
mod errors;
mod long;
mod push;
mod tasks;
mod translation;
mod upgrade;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::support::*;

const LANES: &str = "urn:baton:a2a:lanes:v1";

/// A gateway that exposes one agent, named `agent`.
async fn exposing(url: &str, options: &str) -> Gateway {
    Gateway::start(&format!("agents: {{ agent: {{ url: '{url}', expose: {options} }} }}")).await
}

fn request(gateway: &Gateway, method: &str, params: Value) -> RequestBuilder {
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    gateway.http_client().post(gateway.url("/a2a/agent")).json(&call)
}

async fn json_of(request: RequestBuilder) -> Value {
    within("a reply", async { request.send().await.unwrap().json().await.unwrap() }).await
}

async fn call(gateway: &Gateway, method: &str, params: Value) -> Value {
    let mut reply = json_of(request(gateway, method, params)).await;
    assert!(reply.get("error").is_none(), "{reply}");
    reply["result"].take()
}

async fn error_code(gateway: &Gateway, method: &str, params: Value) -> Value {
    json_of(request(gateway, method, params)).await["error"]["code"].take()
}

/// The parameters of a 1.0 send.
fn say(text: &str) -> Value {
    json!({ "message": { "messageId": "m", "role": "ROLE_USER", "parts": [{ "text": text }] } })
}

fn reply_to(task: &Value, text: &str) -> Value {
    let mut params = say(text);
    params["message"]["taskId"] = task["id"].clone();
    params
}

fn at_once(mut params: Value) -> Value {
    params["configuration"]["returnImmediately"] = true.into();
    params
}

async fn send(gateway: &Gateway, params: Value) -> Value {
    call(gateway, "SendMessage", params).await["task"].take()
}

fn id(task: &Value) -> Value {
    json!({ "id": task["id"] })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(holder: &Value) -> String {
    items(&holder["parts"]).filter_map(|part| part["text"].as_str()).collect()
}

fn answer(task: &Value) -> String {
    items(&task["artifacts"]).map(text).collect()
}

fn state(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap().trim_start_matches("TASK_STATE_")
}

/// The results in a stream, to its end.
async fn results(stream: reqwest::Response) -> Vec<Value> {
    let body = within("the stream to end", stream.text()).await.unwrap();
    let events = body.lines().filter_map(|line| line.strip_prefix("data: "));
    events.map(|data| serde_json::from_str::<Value>(data).unwrap()["result"].take()).collect()
}

/// The answer that a 1.0 stream adds up to.
fn streamed_answer(results: &[Value]) -> String {
    results.iter().map(|result| answer(&result["task"]) + &text(&result["artifactUpdate"]["artifact"])).collect()
}
