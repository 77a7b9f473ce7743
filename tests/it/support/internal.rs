//! An internal agent in the test's own process.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use baton::proto::internal_agent_server::{InternalAgent, InternalAgentServer};
use baton::proto::run_response::Kind;
use baton::proto::{Artifact, Part, RunRequest, RunResponse, ToolCall, ToolResult};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::metadata::MetadataMap;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::Gate;

/// One call of `Run`.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) request: RunRequest,
    pub(crate) metadata: MetadataMap,
    steps: mpsc::WeakUnboundedSender<Result<RunResponse, Status>>,
    lane_id: String,
}

impl Run {
    pub(crate) fn send(&self, step: Result<RunResponse, Status>) {
        self.steps.upgrade().inspect(|steps| _ = steps.send(step));
    }

    pub(crate) fn step(&self, kind: Kind) {
        self.send(Ok(RunResponse { kind: Some(kind), lane_id: self.lane_id.clone(), ..RunResponse::default() }));
    }

    pub(crate) fn text(&self, text: &str) {
        self.step(Kind::Text(text.into()));
    }

    pub(crate) fn call(&self, id: &str, name: &str, arguments: &str) {
        self.step(Kind::ToolCall(ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }));
    }

    pub(crate) fn result(&self, id: &str, result: &str) {
        self.step(Kind::ToolResult(ToolResult { id: id.into(), result: result.into(), ..ToolResult::default() }));
    }

    /// The same call, speaking for the sub-agent that a tool call spawned.
    pub(crate) fn lane(&self, id: &str) -> Run {
        Run { lane_id: id.into(), ..self.clone() }
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.metadata.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

struct Played {
    play: Box<dyn Fn(Run) -> BoxFuture<'static, ()> + Send + Sync>,
    runs: Mutex<Vec<Run>>,
    cut_short: Arc<AtomicUsize>,
}

#[tonic::async_trait]
impl InternalAgent for Played {
    type RunStream = BoxStream<'static, Result<RunResponse, Status>>;

    async fn run(&self, request: Request<RunRequest>) -> Result<Response<Self::RunStream>, Status> {
        let (metadata, _, request) = request.into_parts();
        let (steps, mut yielded) = mpsc::unbounded_channel();
        let run = Run { request, metadata, steps: steps.downgrade(), lane_id: String::new() };
        self.runs.lock().push(run.clone());
        let (work, cut_short) = ((self.play)(run), self.cut_short.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = work => {}
                () = steps.closed() => { cut_short.fetch_add(1, Ordering::SeqCst); }
            }
        });
        Ok(Response::new(stream::poll_fn(move |context| yielded.poll_recv(context)).boxed()))
    }
}

/// Serves an implementation until the handle is dropped.
pub(crate) fn serve_internal<T: InternalAgent>(agent: Arc<T>) -> (SocketAddr, AbortOnDropHandle<()>) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap();
    let server = Server::builder().serve_with_incoming(InternalAgentServer::from_arc(agent), incoming);
    (address, AbortOnDropHandle::new(tokio::spawn(server.map(Result::unwrap))))
}

/// A running internal agent.
pub(crate) struct Internal {
    pub(crate) address: SocketAddr,
    played: Arc<Played>,
    _server: AbortOnDropHandle<()>,
}

impl Internal {
    pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
        play: impl Fn(Run) -> F + Send + Sync + 'static,
    ) -> Internal {
        let play = Box::new(move |run| play(run).boxed());
        let played = Arc::new(Played { play, runs: Mutex::default(), cut_short: Arc::default() });
        let (address, _server) = serve_internal(played.clone());
        Internal { address, played, _server }
    }

    /// One whose message picks the scenario. `hold` goes on once the gate opens.
    pub(crate) fn scenarios(gate: &Gate) -> Internal {
        let gate = gate.clone();
        Internal::start(move |run| play(run, gate.clone()))
    }

    pub(crate) fn url(&self) -> String {
        format!("grpc://{}", self.address)
    }

    pub(crate) fn runs(&self) -> Vec<Run> {
        self.played.runs.lock().clone()
    }

    /// How many calls were canceled before their work was done.
    pub(crate) fn cut_short(&self) -> usize {
        self.played.cut_short.load(Ordering::SeqCst)
    }
}

async fn play(run: Run, gate: Gate) {
    match run.request.text.as_str() {
        "ask" => run.step(Kind::Question("Which region?".into())),
        "auth" => run.step(Kind::AuthRequest("Sign in first.".into())),
        "fail" => run.step(Kind::Failure("The quota is used up.".into())),
        "reject" => run.step(Kind::Rejection("That is not my job.".into())),
        "reply" => run.step(Kind::Reply("Just this.".into())),
        "hold" => {
            run.text("Before. ");
            gate.opened().await;
            run.text("After.");
        }
        "tools" => {
            run.step(Kind::Thinking("Hmm.".into()));
            run.call("c1", "helper", r#"{"order":9007199254740993}"#);
            run.lane("c1").call("c2", "lookup", "{}");
            run.lane("c1").result("c2", "1");
            run.lane("c1").text("Private words.");
            run.result("c1", "true");
            run.text("The ");
            run.text("answer.");
        }
        "files" => {
            let file =
                Part { content: Some(baton::proto::part::Content::Raw(b"\x00\xff"[..].into())), ..Part::default() };
            let parts = vec![file, Part::data(r#"{"order":9007199254740993}"#)];
            run.step(Kind::Artifact(Artifact { name: "report".into(), parts, ..Artifact::default() }));
        }
        text => run.text(&format!("You said: {text}")),
    }
}
