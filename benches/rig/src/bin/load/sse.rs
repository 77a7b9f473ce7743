//! Calls in A2A itself: to the agent, or through nginx.

use baton_bench::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpStream;

use crate::answer::Answer;

pub struct Caller(SendRequest<Full<Bytes>>);

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    result: Event<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Event<'a> {
    Task {},
    StatusUpdate {
        #[serde(borrow)]
        status: Status<'a>,
    },
    ArtifactUpdate {
        #[serde(borrow)]
        artifact: Artifact<'a>,
    },
}

#[derive(Deserialize)]
struct Status<'a> {
    state: &'a str,
}

#[derive(Deserialize)]
struct Artifact<'a> {
    #[serde(borrow)]
    parts: [Part<'a>; 1],
}

#[derive(Deserialize)]
struct Part<'a> {
    text: &'a str,
}

impl Caller {
    pub async fn connect(port: u16) -> Result<Caller> {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Caller(sender))
    }

    pub async fn call(&mut self, text: &str, answer: &mut Answer<'_>) -> Result {
        let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]});
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message}});
        let request = Request::post("/").header("host", "bench").header("content-type", "application/json");
        self.0.ready().await?;
        let mut body = self.0.send_request(request.body(call.to_string().into())?).await?.into_body();
        let (blank_line, mut buffer, mut completed) = (Finder::new("\n\n"), Vec::new(), false);
        while let Some(frame) = body.frame().await {
            buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
            let mut start = 0;
            while let Some(length) = blank_line.find(&buffer[start..]) {
                let json = buffer[start..start + length].strip_prefix(b"data: ").ok_or("the reply is not SSE")?;
                match serde_json::from_slice::<Reply>(json)?.result {
                    Event::Task {} => {}
                    Event::StatusUpdate { status } => completed = status.state == "TASK_STATE_COMPLETED",
                    Event::ArtifactUpdate { artifact } => answer.take(artifact.parts[0].text)?,
                }
                start += length + 2;
            }
            buffer.drain(..start);
        }
        answer.end(completed, None)
    }
}
