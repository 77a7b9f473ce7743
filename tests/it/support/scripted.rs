//! An A2A agent that follows a script, for faults that real agents do not make on demand.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::wire::{merged, task};
use super::{ClosedPort, Dialect, Reply, eventually};

/// What a request asks for, whatever the dialect calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Card,
    Stream,
    Send,
    Get,
    Cancel,
    Subscribe,
    /// Another path, another dialect's method, or 1.0 without its version header.
    Other,
}

/// A request that the agent got.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) call: Call,
    pub(crate) path: String,
    /// By lowercase name.
    pub(crate) headers: HashMap<String, String>,
    /// Null unless it was JSON.
    pub(crate) body: Value,
}

impl Received {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub(crate) fn message(&self) -> &Value {
        &self.body["params"]["message"]
    }

    /// The text of the message's first part.
    pub(crate) fn text(&self) -> &str {
        self.message()["parts"][0]["text"].as_str().unwrap_or_default()
    }
}

type Answer = Box<dyn Fn(&Received) -> Reply + Send + Sync>;

/// `Script::new(Dialect::V1_0).on(Call::Stream, reply).start().await`.
///
/// Unless told otherwise it serves a card, reports a working task on get, confirms a cancel, and knows no other method.
pub(crate) struct Script {
    dialect: Dialect,
    answers: HashMap<Call, Vec<Answer>>,
    card: Option<Value>,
    prefix: String,
}

impl Script {
    pub(crate) fn new(dialect: Dialect) -> Script {
        Script { dialect, answers: HashMap::new(), card: Some(json!({})), prefix: String::new() }
    }

    /// Adds a reply to a call. Several are used in turn, and the last one repeats.
    pub(crate) fn on(self, call: Call, reply: Reply) -> Script {
        self.on_with(call, move |_| reply.clone())
    }

    /// Adds a reply that depends on the request.
    pub(crate) fn on_with(mut self, call: Call, answer: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Script {
        self.answers.entry(call).or_default().push(Box::new(answer));
        self
    }

    /// Replaces fields of the card.
    pub(crate) fn card(self, changes: Value) -> Script {
        Script { card: Some(changes), ..self }
    }

    pub(crate) fn without_card(self) -> Script {
        Script { card: None, ..self }
    }

    /// Serves under a path, such as `/rpc`. If it ends in a slash, the path without the slash redirects to it.
    pub(crate) fn under(self, prefix: &str) -> Script {
        Script { prefix: prefix.into(), ..self }
    }

    pub(crate) async fn start(self) -> ScriptedAgent {
        self.start_on(ClosedPort::new())
    }

    /// Starts on a port that has refused connections until now.
    pub(crate) fn start_on(self, port: ClosedPort) -> ScriptedAgent {
        let (address, listener) = (port.address, port.listen());
        let stage = Arc::new(Stage { script: self, received: Mutex::default(), playing: 0.into(), written: 0.into() });
        let shared = Arc::clone(&stage);
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(Arc::clone(&shared).serve(socket));
            }
        });
        ScriptedAgent { address, stage, _accepting: AbortOnDropHandle::new(accepting) }
    }

    fn endpoint(&self) -> &str {
        if self.prefix.is_empty() { "/" } else { &self.prefix }
    }

    fn base(&self) -> &str {
        self.prefix.trim_end_matches('/')
    }

    fn classify(&self, request: &Received) -> Call {
        let card = if self.dialect == Dialect::V0_1 { "agent" } else { "agent-card" };
        if request.path == format!("{}/.well-known/{card}.json", self.base()) {
            return Call::Card;
        }
        if request.path != self.endpoint() || self.lacks_version(request) {
            return Call::Other;
        }
        match (self.dialect, request.body["method"].as_str().unwrap_or_default()) {
            (Dialect::V0_1, "tasks/sendSubscribe")
            | (Dialect::V0_3, "message/stream")
            | (Dialect::V1_0, "SendStreamingMessage") => Call::Stream,
            (Dialect::V0_1, "tasks/send") | (Dialect::V0_3, "message/send") | (Dialect::V1_0, "SendMessage") => {
                Call::Send
            }
            (Dialect::V0_1 | Dialect::V0_3, "tasks/get") | (Dialect::V1_0, "GetTask") => Call::Get,
            (Dialect::V0_1 | Dialect::V0_3, "tasks/cancel") | (Dialect::V1_0, "CancelTask") => Call::Cancel,
            (Dialect::V1_0, "SubscribeToTask") => Call::Subscribe,
            _ => Call::Other,
        }
    }

    fn lacks_version(&self, request: &Received) -> bool {
        self.dialect == Dialect::V1_0 && request.header("a2a-version") != Some("1.0")
    }

    fn reply(&self, request: &Received, turn: usize) -> Reply {
        if let Some(answers) = self.answers.get(&request.call) {
            return answers[turn.min(answers.len() - 1)](request);
        }
        let posted = !request.body.is_null();
        match (request.call, &self.card) {
            (Call::Card, Some(changes)) => Reply::http(200, "application/json", self.card_for(request, changes)),
            (Call::Get, _) => Reply::json(task("working")),
            (Call::Cancel, _) => Reply::json(task("canceled")),
            _ if posted && request.path == self.endpoint() && self.lacks_version(request) => {
                Reply::error(-32009, "This version is not supported")
            }
            _ if posted && request.path == self.endpoint() => Reply::error(-32601, "Method not found"),
            _ if posted && request.path == self.base() => {
                Reply::http(307, "application/json", "{}").header("location", self.endpoint())
            }
            _ => Reply::http(404, "application/json", "{}"),
        }
    }

    fn card_for(&self, request: &Received, changes: &Value) -> String {
        let url =
            format!("http://{}{}", request.headers["host"], if self.base().is_empty() { "/" } else { self.base() });
        let place = match self.dialect {
            Dialect::V0_1 => json!({"url": url}),
            Dialect::V0_3 => json!({"url": url, "protocolVersion": "0.3.0"}),
            Dialect::V1_0 => {
                json!({"supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]})
            }
        };
        let card = json!({
            "name": "scripted", "description": "Follows a script.", "version": "1", "capabilities": {"streaming": true},
            "skills": [], "defaultInputModes": ["text"], "defaultOutputModes": ["text"],
        });
        merged(merged(card, place), changes.clone()).to_string()
    }
}

/// A running script.
pub(crate) struct ScriptedAgent {
    pub(crate) address: SocketAddr,
    stage: Arc<Stage>,
    _accepting: AbortOnDropHandle<()>,
}

impl ScriptedAgent {
    /// A 1.0 agent that answers every streaming request so.
    pub(crate) async fn streaming(reply: Reply) -> ScriptedAgent {
        Script::new(Dialect::V1_0).on(Call::Stream, reply).start().await
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}{}", self.address, self.stage.script.base())
    }

    /// The requests of one kind so far, oldest first.
    pub(crate) fn received(&self, call: Call) -> Vec<Received> {
        self.stage.received.lock().iter().filter(|request| request.call == call).cloned().collect()
    }

    pub(crate) fn count(&self, call: Call) -> usize {
        self.stage.received.lock().iter().filter(|request| request.call == call).count()
    }

    /// How many messages it was sent, streaming or not.
    pub(crate) fn messages(&self) -> usize {
        self.count(Call::Stream) + self.count(Call::Send)
    }

    /// Waits for the first request of a kind.
    pub(crate) async fn first(&self, call: Call) -> Received {
        eventually(&format!("the agent to get a {call:?}"), async || self.received(call).into_iter().next()).await
    }

    /// How many replies are under way, with their client still there.
    pub(crate) fn open_replies(&self) -> usize {
        self.stage.playing.load(Ordering::Relaxed)
    }

    /// How many bytes of bodies its sockets have taken.
    pub(crate) fn written(&self) -> usize {
        self.stage.written.load(Ordering::Relaxed)
    }
}

struct Stage {
    script: Script,
    received: Mutex<Vec<Received>>,
    playing: AtomicUsize,
    written: AtomicUsize,
}

impl Stage {
    /// Speaks HTTP/1.1 by hand, since a server library would choose the chunks and hide the breaks.
    async fn serve(self: Arc<Self>, mut socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let (reader, mut writer) = socket.split();
        let mut reader = BufReader::new(reader);
        loop {
            let mut request = read_request(&mut reader).await?;
            request.call = self.script.classify(&request);
            let turn = {
                let mut received = self.received.lock();
                received.push(request.clone());
                received.iter().filter(|earlier| earlier.call == request.call).count() - 1
            };
            let reply = self.script.reply(&request, turn);
            self.playing.fetch_add(1, Ordering::Relaxed);
            let played = tokio::select! {
                biased;
                played = reply.play(self.script.dialect, &request, &mut writer, &self.written) => played,
                _ = reader.fill_buf() => Err(io::ErrorKind::ConnectionReset.into()),
            };
            self.playing.fetch_sub(1, Ordering::Relaxed);
            played?;
        }
    }
}

async fn read_request(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Received> {
    let mut lines = reader.lines();
    let first = lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let path = first.split(' ').nth(1).ok_or(io::ErrorKind::InvalidData)?.to_owned();
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(':') {
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    lines.into_inner().read_exact(&mut body).await?;
    Ok(Received { call: Call::Other, path, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
}
