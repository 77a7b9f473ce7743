//! Clients of the HTTP API, the tool service and MCP.

use std::process::Command;

use baton::proto::stream_call_tool_response::Kind;
use baton::proto::tool_service_client::ToolServiceClient;
use baton::proto::{CallToolRequest, CallToolResponse};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use tonic::transport::Channel;
use tonic::{IntoRequest, Status};

use super::{Gateway, Python, Transcript, python, within};

/// The plainest call of a tool.
pub(crate) fn tool_call(name: &str, arguments: Value) -> CallToolRequest {
    CallToolRequest { name: name.into(), arguments: arguments.to_string(), ..CallToolRequest::default() }
}

impl Gateway {
    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.http_client().get(self.url(path))
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> RequestBuilder {
        self.http_client().post(self.url(path)).json(&body)
    }

    pub(crate) fn tools(&self) -> ToolServiceClient<Channel> {
        ToolServiceClient::new(self.channel())
    }

    /// Calls `CallTool`.
    pub(crate) async fn call_tool(
        &self,
        request: impl IntoRequest<CallToolRequest>,
    ) -> Result<CallToolResponse, Status> {
        Ok(within("CallTool", self.tools().call_tool(request)).await?.into_inner())
    }

    /// Calls `StreamCallTool`, and reads it to its end.
    pub(crate) async fn stream_tool(&self, request: CallToolRequest) -> (Transcript, Option<CallToolResponse>) {
        let (mut seen, mut response) = (Transcript::default(), None);
        let reading = async {
            let mut stream = self.tools().stream_call_tool(request).await?.into_inner();
            while let Some(message) = stream.message().await? {
                match message.kind.unwrap() {
                    Kind::Event(event) => seen.events.push(event),
                    Kind::Response(result) => assert_eq!(response.replace(result), None, "there is one result"),
                }
            }
            Ok(())
        };
        let error = within("StreamCallTool", reading).await.err();
        (Transcript { error, ..seen }, response)
    }
}

/// A reply's status and JSON.
pub(crate) async fn fetch(request: RequestBuilder) -> (u16, Value) {
    let response = within("a reply", request.send()).await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/json");
    (response.status().as_u16(), response.json().await.unwrap())
}

/// One server-sent event. `name` is empty unless it has one.
#[derive(Debug, Default)]
pub(crate) struct Sent {
    pub(crate) id: Option<u64>,
    pub(crate) name: String,
    pub(crate) data: Value,
}

/// An open stream of server-sent events.
pub(crate) struct EventStream {
    pub(crate) response: Response,
    unread: Vec<u8>,
}

impl EventStream {
    pub(crate) async fn open(request: RequestBuilder) -> EventStream {
        let response = within("a stream", request.send()).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        EventStream { response, unread: Vec::new() }
    }

    pub(crate) async fn next(&mut self) -> Option<Sent> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(within("the next event", self.response.chunk()).await.unwrap()?);
                continue;
            };
            let mut sent = Sent::default();
            for line in String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap().lines() {
                match line.split_once(": ") {
                    Some(("id", id)) => sent.id = Some(id.parse().unwrap()),
                    Some(("event", name)) => sent.name = name.into(),
                    Some(("data", json)) => sent.data = serde_json::from_str(json).unwrap(),
                    _ => {}
                }
            }
            if !sent.data.is_null() {
                return Some(sent);
            }
        }
    }

    pub(crate) async fn finish(mut self) -> Vec<Sent> {
        let mut all = Vec::new();
        while let Some(sent) = self.next().await {
            all.push(sent);
        }
        all
    }
}

/// The official MCP client, which `tests/interop/mcp_client.py` describes. Add a URL, or a command, as its arguments.
pub(crate) fn mcp_client(mode: &str, calls: Value) -> Command {
    let mut client = python(Python::Tools, "tests/interop/mcp_client.py");
    client.args([mode, &calls.to_string()]);
    client
}

/// What a process prints, when that is one JSON value a line.
pub(crate) async fn json_lines(command: &mut Command) -> Vec<Value> {
    super::run(command).await.success().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
