//! The real clients of the chat doors, which `tests/interop/openai_client.py` describes.

use std::process::Command;

use serde_json::Value;

use super::{Python, installed, json_lines, node, python};

/// A client, and whether it streams.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ChatClient {
    Python(bool),
    Node(bool),
    Vercel(bool),
    AgUi,
}

impl ChatClient {
    pub(crate) const OPENAI: [ChatClient; 6] = {
        use ChatClient::{Node, Python, Vercel};
        [Python(false), Python(true), Node(false), Node(true), Vercel(false), Vercel(true)]
    };

    /// Holds `chats` with the agent named `agent` at the gateway at `url`.
    pub(crate) fn command(self, url: &str, chats: &Value) -> Command {
        let javascript = |name: &str| {
            let mut client = node("tests/interop/chat_clients.cjs");
            client.arg(name).env("NODE_PATH", installed("node-chat").join("node_modules"));
            client
        };
        let (mut client, streams) = match self {
            ChatClient::Python(streams) => (python(Python::OpenAi, "tests/interop/openai_client.py"), streams),
            ChatClient::Node(streams) => (javascript("openai"), streams),
            ChatClient::Vercel(streams) => (javascript("vercel"), streams),
            ChatClient::AgUi => (javascript("ag-ui"), true),
        };
        client.args([url, if streams { "stream" } else { "whole" }, &chats.to_string()]);
        client
    }

    /// What the client made of each turn.
    pub(crate) async fn chat(self, url: &str, chats: Value) -> Vec<Value> {
        json_lines(&mut self.command(url, &chats)).await
    }
}
