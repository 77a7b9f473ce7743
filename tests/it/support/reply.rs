//! One HTTP reply of a scripted agent, step by step.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::wire::{TASK_ID, Update};
use super::{Call, Dialect, Gate, Received};

/// `Reply::sse([task("working"), chunk("a")]).wait(&gate).then([status("completed")])`.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    streaming: bool,
    steps: Vec<Step>,
    piece: usize,
}

#[derive(Clone, Debug)]
enum Step {
    Head,
    Update(Box<Update>, usize),
    Trickle(Box<Update>, Duration),
    Envelope(Value),
    Raw(Vec<u8>),
    Flood(Vec<u8>),
    Wait(Gate),
    Cut,
}

impl Reply {
    /// Any HTTP reply.
    pub(crate) fn http(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Reply {
        let streaming = content_type == "text/event-stream";
        let reply = Reply { status, headers: Vec::new(), streaming, steps: vec![Step::Head], piece: usize::MAX };
        reply.header("content-type", content_type).raw(body)
    }

    /// A stream of events.
    pub(crate) fn sse(updates: impl IntoIterator<Item = Update>) -> Reply {
        Reply::http(200, "text/event-stream", "").then(updates)
    }

    /// A JSON-RPC result as plain JSON.
    pub(crate) fn json(update: Update) -> Reply {
        Reply::http(200, "application/json", "").then([update])
    }

    /// A JSON-RPC error as plain JSON.
    pub(crate) fn error(code: i32, message: &str) -> Reply {
        Reply::http(200, "application/json", "").then_error(code, message)
    }

    /// Reads the request, and closes the connection without a word.
    pub(crate) fn hang_up() -> Reply {
        Reply { steps: vec![Step::Cut], ..Reply::sse([]) }
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Reply {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends nothing, not even the status line, until the gate opens.
    pub(crate) fn after(mut self, gate: &Gate) -> Reply {
        self.steps.insert(0, Step::Wait(gate.clone()));
        self
    }

    /// Splits every step into HTTP chunks of this many bytes. By default a step is one chunk.
    pub(crate) fn in_pieces(self, piece: usize) -> Reply {
        Reply { piece, ..self }
    }

    pub(crate) fn then(self, updates: impl IntoIterator<Item = Update>) -> Reply {
        updates.into_iter().fold(self, |reply, update| reply.repeat(update, 1))
    }

    /// Sends the same event many times, as fast as it is read.
    pub(crate) fn repeat(self, update: Update, times: usize) -> Reply {
        self.step(Step::Update(update.into(), times))
    }

    /// Sends the same event for ever, with a pause after each.
    pub(crate) fn trickle(self, update: Update, pause: Duration) -> Reply {
        self.step(Step::Trickle(update.into(), pause))
    }

    /// Sends a JSON-RPC result that is spelled by hand.
    pub(crate) fn then_result(self, result: Value) -> Reply {
        self.step(Step::Envelope(json!({"jsonrpc": "2.0", "result": result})))
    }

    pub(crate) fn then_error(self, code: i32, message: &str) -> Reply {
        self.step(Step::Envelope(json!({"jsonrpc": "2.0", "error": {"code": code, "message": message}})))
    }

    /// Sends these very bytes.
    pub(crate) fn raw(self, bytes: impl Into<Vec<u8>>) -> Reply {
        self.step(Step::Raw(bytes.into()))
    }

    /// Sends these bytes again and again, for ever.
    pub(crate) fn flood(self, bytes: impl Into<Vec<u8>>) -> Reply {
        self.step(Step::Flood(bytes.into()))
    }

    pub(crate) fn wait(self, gate: &Gate) -> Reply {
        self.step(Step::Wait(gate.clone()))
    }

    /// Keeps the stream open until the client leaves.
    pub(crate) fn hold(self) -> Reply {
        self.wait(&Gate::new())
    }

    /// Closes the connection in the middle of the body.
    pub(crate) fn cut(self) -> Reply {
        self.step(Step::Cut)
    }

    fn step(mut self, step: Step) -> Reply {
        self.steps.push(step);
        self
    }

    /// Fails if the connection cannot carry another request.
    pub(super) async fn play(
        &self,
        dialect: Dialect,
        request: &Received,
        socket: &mut (impl AsyncWrite + Unpin),
        written: &AtomicUsize,
    ) -> io::Result<()> {
        for step in &self.steps {
            match step {
                Step::Head => {
                    let headers: String =
                        self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                    let head = format!("HTTP/1.1 {} \r\n{headers}transfer-encoding: chunked\r\n\r\n", self.status);
                    socket.write_all(head.as_bytes()).await?;
                }
                Step::Update(update, times) => {
                    let bytes = self.frame(envelope(update, dialect, request), request);
                    for _ in 0..*times {
                        self.send(&bytes, socket, written).await?;
                    }
                }
                Step::Trickle(update, pause) => loop {
                    self.send(&self.frame(envelope(update, dialect, request), request), socket, written).await?;
                    tokio::time::sleep(*pause).await;
                },
                Step::Envelope(envelope) => self.send(&self.frame(envelope.clone(), request), socket, written).await?,
                Step::Raw(bytes) => self.send(bytes, socket, written).await?,
                Step::Flood(bytes) => loop {
                    self.send(bytes, socket, written).await?;
                },
                Step::Wait(gate) => gate.opened().await,
                Step::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
            }
        }
        socket.write_all(b"0\r\n\r\n").await
    }

    fn frame(&self, mut envelope: Value, request: &Received) -> Vec<u8> {
        envelope["id"] = request.body["id"].clone();
        if self.streaming { format!("data: {envelope}\n\n") } else { envelope.to_string() }.into_bytes()
    }

    async fn send(
        &self,
        bytes: &[u8],
        socket: &mut (impl AsyncWrite + Unpin),
        written: &AtomicUsize,
    ) -> io::Result<()> {
        for piece in bytes.chunks(self.piece) {
            socket.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat()).await?;
            written.fetch_add(piece.len(), Ordering::Relaxed);
        }
        Ok(())
    }
}

fn envelope(update: &Update, dialect: Dialect, request: &Received) -> Value {
    let body = update.spell_bare(dialect, request.body["params"]["id"].as_str().unwrap_or(TASK_ID));
    let result = if matches!(request.call, Call::Get | Call::Cancel) { body } else { update.wrap(dialect, body) };
    json!({"jsonrpc": "2.0", "result": result})
}
