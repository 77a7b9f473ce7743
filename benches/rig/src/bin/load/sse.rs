//! Calls through any door that answers in server-sent events, on an HTTP/1.1 connection of the caller's own.

use baton_bench::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::Plan;
use crate::answer::Answer;
use crate::doors::{Door, Reading};

pub struct Caller {
    door: Door,
    host: String,
    sender: SendRequest<Full<Bytes>>,
}

impl Caller {
    pub async fn connect(door: Door, port: u16) -> Result<Caller> {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Caller { door, host: format!("127.0.0.1:{port}"), sender })
    }

    pub async fn call(&mut self, plan: &Plan, answer: &mut Answer<'_>) -> Result {
        let (path, body) = self.door.request(plan, answer.script())?;
        let mut request = Request::post(path).header("host", &self.host).header("content-type", "application/json");
        for (name, value) in self.door.headers(plan) {
            request = request.header(name, value);
        }
        if let Some(key) = &plan.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        self.sender.ready().await?;
        let (head, mut body) = self.sender.send_request(request.body(body.to_string().into())?).await?.into_parts();
        if !head.headers.get("content-type").is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")) {
            let reply = body.collect().await?.to_bytes();
            return Err(
                format!("the reply is no stream: {} {:.500}", head.status, String::from_utf8_lossy(&reply)).into()
            );
        }
        let (mut buffer, mut reading) = (Vec::new(), Reading::default());
        while let Some(frame) = body.frame().await {
            let known = buffer.len();
            buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &buffer[known..]).map(|at| known + at) {
                // Every contender writes an event's data on one line.
                if let Some(data) = buffer[start..end].strip_prefix(b"data: ") {
                    let data = str::from_utf8(data)?;
                    self.door.read(data, &mut reading, answer).map_err(|error| format!("{error}, in {data:.500}"))?;
                }
                start = end + 1;
            }
            buffer.drain(..start);
        }
        answer.end(reading.completed, reading.whole.as_deref())
    }
}
