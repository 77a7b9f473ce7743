//! The simulated agents, and the [`Transport`] by which one gateway process reaches them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::World;
use super::callers::Client;
use super::host::{self, Process};
use super::scenario::{AgentKind, Ending, Work};
use crate::agents::{CallContext, Frame, Frames, Outgoing, Reply, Transport};
use crate::error::{Error, Reason, Result};
use crate::proto::{self, Artifact, ArtifactUpdate, Message, Part, Role, State, StatusUpdate, TaskStatus, Update};

/// The most processes that serve one agent. They share no tasks.
pub(super) const REPLICAS: usize = 3;

/// All the agents' tasks, by their number, and the state of the network toward them.
#[derive(Default)]
pub(super) struct Agents {
    pub(super) tasks: Vec<Task>,
    /// How many cuts of the network there are now.
    pub(super) cuts: u32,
    /// The work whose answer reached a task that had had one.
    pub(super) second_answers: Vec<String>,
    /// The questions that people were told they had withdrawn.
    pub(super) withdrawn: Vec<String>,
    /// How many cuts there are now of each replica alone.
    pub(super) replica_cuts: [u32; REPLICAS],
    /// What a replica was sent about a task that lives on another.
    pub(super) strays: Vec<String>,
}

pub(super) struct Task {
    pub(super) replica: usize,
    pub(super) turns: Vec<Turn>,
    pub(super) state: State,
    artifacts: Vec<Artifact>,
    streams: Vec<mpsc::UnboundedSender<Item>>,
    /// Streams that stay open and pass nothing.
    silenced: Vec<mpsc::UnboundedSender<Item>>,
    runner: Option<AbortHandle>,
}

/// One message that an agent has been given.
pub(super) struct Turn {
    pub(super) work: Arc<Work>,
    pub(super) message_id: String,
    pub(super) delegation_id: String,
    pub(super) sender: Process,
    pub(super) sent: Duration,
    /// When the gateway was told the task's id.
    pub(super) named: Option<Duration>,
    pub(super) completed: Option<Duration>,
}

enum Item {
    Update(Update),
    Cut,
    Poison,
}

/// The whole answer of a turn.
pub(super) fn answer_of(work: &Work) -> String {
    (0..work.tokens).map(|index| format!("{}.{index} ", work.key)).collect()
}

/// The data that a turn ends with. That of an answer has the same characters as that of its question.
pub(super) fn data_of(work: &Work) -> Part {
    Part::data(if work.key.ends_with('+') { r#"{"amount":91}"# } else { r#"{"amount":19}"# })
}

impl Agents {
    /// Those of one replica, or all.
    pub(super) fn cut_streams(&mut self, replica: Option<usize>) {
        for task in self.tasks.iter_mut().filter(|task| replica.is_none_or(|replica| task.replica == replica)) {
            task.streams.drain(..).chain(task.silenced.drain(..)).for_each(|stream| _ = stream.send(Item::Cut));
        }
    }

    pub(super) fn silence_streams(&mut self) {
        self.tasks.iter_mut().for_each(|task| task.silenced.append(&mut task.streams));
    }

    fn is_cut(&self, replica: usize) -> bool {
        self.cuts + self.replica_cuts[replica] > 0
    }

    fn find(&mut self, replica: usize, id: &str) -> Result<(usize, &mut Task)> {
        let task = id.parse::<usize>().ok().and_then(|number| Some((number, self.tasks.get_mut(number)?)));
        task.filter(|(_, task)| task.replica == replica).ok_or_else(|| Error::new(Reason::TaskNotFound, "no such task"))
    }
}

impl Task {
    fn status(&self) -> Option<TaskStatus> {
        let question = Message { role: Role::Agent.into(), parts: vec![Part::text("Sure?")], ..Message::default() };
        let message = self.state.is_question().then_some(question);
        Some(TaskStatus { state: self.state.into(), message, timestamp: None })
    }

    fn snapshot(&self, number: usize) -> proto::Task {
        let (id, context_id, artifacts) = (number.to_string(), format!("c{number}"), self.artifacts.clone());
        proto::Task { id, context_id, status: self.status(), artifacts, ..proto::Task::default() }
    }

    fn tell(&mut self, update: &Update) {
        self.streams.retain(|stream| stream.send(Item::Update(update.clone())).is_ok());
    }

    fn write(&mut self, number: usize, artifact_id: &str, part: Part, may_append: bool) {
        let chunk = Artifact { artifact_id: artifact_id.into(), parts: vec![part], ..Artifact::default() };
        let known = self.artifacts.iter_mut().find(|known| known.artifact_id == artifact_id);
        let append = may_append && known.is_some();
        match known {
            Some(known) if append => known.parts.extend(chunk.parts.clone()),
            Some(known) => *known = chunk.clone(),
            None => self.artifacts.push(chunk.clone()),
        }
        let update =
            ArtifactUpdate { task_id: number.to_string(), artifact: Some(chunk), append, ..Default::default() };
        self.tell(&Update::Artifact(Box::new(update)));
    }

    fn settle(&mut self, number: usize, state: State) {
        self.state = state;
        let update = StatusUpdate { task_id: number.to_string(), status: self.status(), ..StatusUpdate::default() };
        self.tell(&Update::Status(Box::new(update)));
        self.streams.clear();
    }

    fn open_stream(&mut self, number: usize) -> mpsc::UnboundedReceiver<Item> {
        let (stream, items) = mpsc::unbounded_channel();
        let _ = stream.send(Item::Update(Update::Task(Box::new(self.snapshot(number)))));
        self.streams.push(stream);
        items
    }
}

/// Aborts the calls that a task has made, when the task is canceled.
struct Calls(Vec<AbortHandle>);

impl Drop for Calls {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

/// What an agent does with one message.
async fn run(world: Arc<World>, number: usize, work: Arc<Work>, headers: HeaderMap) {
    let delegate = |child| tokio::spawn(Client::new(&world, child, headers.clone()).run_for_agent());
    let children: Vec<_> = work.children.iter().map(delegate).collect();
    let _calls = Calls(children.iter().filter(|_| !work.keeps_children).map(|call| call.abort_handle()).collect());
    for index in 0..work.tokens {
        sleep(work.gap).await;
        world.agents.lock().tasks[number].write(number, &work.key, Part::text(format!("{}.{index} ", work.key)), true);
    }
    join_all(children).await;
    let task = &mut world.agents.lock().tasks[number];
    let state = match work.ending {
        Ending::Completes => State::Completed,
        Ending::Fails => State::Failed,
        Ending::Asks(_) => State::InputRequired,
        Ending::Never => return,
        Ending::Panics => return task.streams.iter().for_each(|stream| _ = stream.send(Item::Poison)),
    };
    task.write(number, "data", data_of(&work), false);
    task.settle(number, state);
    task.turns.last_mut().unwrap().completed = Some(host::elapsed()).filter(|_| state == State::Completed);
    world.note(format_args!("task {number} of {} is {state:?}", work.key));
}

#[derive(Clone)]
pub(super) struct Wire {
    pub(super) replica: usize,
    pub(super) world: Arc<World>,
    pub(super) kind: AgentKind,
    pub(super) process: Process,
}

fn broken() -> Error {
    Error::new(Reason::StreamBroken, "the connection broke")
}

fn frames(items: mpsc::UnboundedReceiver<Item>) -> Frames {
    let next = |mut items: mpsc::UnboundedReceiver<Item>| async {
        let frame = match items.recv().await? {
            Item::Update(update) => Ok(Frame::Update(update)),
            Item::Cut => Err(broken()),
            // This one does not print.
            Item::Poison => std::panic::resume_unwind(Box::new(())),
        };
        Some((frame, items))
    };
    stream::unfold(items, next).boxed()
}

impl Wire {
    async fn connect(&self) -> Result<()> {
        sleep(host::dice().millis(0..5)).await;
        let is_cut = self.world.agents.lock().is_cut(self.replica);
        if is_cut { Err(Error::new(Reason::AgentUnreachable, "the connection was refused")) } else { Ok(()) }
    }

    /// Starts a turn, and gives the task's number.
    fn receive(&self, call: &CallContext, message: &Message) -> Result<usize> {
        let work = self.world.work(message.parts[0].as_text().unwrap());
        let mut agents = self.world.agents.lock();
        let number = if message.task_id.is_empty() {
            let (turns, artifacts, streams, silenced) = Default::default();
            agents.tasks.push(Task {
                replica: self.replica,
                turns,
                state: State::Working,
                artifacts,
                streams,
                silenced,
                runner: None,
            });
            agents.tasks.len() - 1
        } else {
            if agents.find(self.replica, &message.task_id).is_err() {
                agents.strays.push(format!("replica {} was sent {}, whose task is on another", self.replica, work.key));
            }
            match agents.find(self.replica, &message.task_id)? {
                (number, task) if task.state.is_question() => number,
                (_, task) => {
                    let is_second = task.turns.len() > 1;
                    agents.second_answers.extend(is_second.then(|| work.key.clone()));
                    return Err(Error::new(Reason::AgentRefusedRequest, "the task waits for no answer"));
                }
            }
        };
        let headers: HeaderMap = call.headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let token = headers["baggage"].to_str().unwrap().strip_prefix("baton.parent=").unwrap();
        let task = &mut agents.tasks[number];
        task.state = State::Working;
        task.turns.push(Turn {
            work: work.clone(),
            message_id: message.message_id.clone(),
            delegation_id: token.split('.').next().unwrap().to_owned(),
            sender: self.process.clone(),
            sent: host::elapsed(),
            named: None,
            completed: None,
        });
        self.world.note(format_args!(
            "task {number} on replica {} gets {} of {}",
            self.replica,
            work.key,
            &token[..36]
        ));
        task.runner = Some(tokio::spawn(run(self.world.clone(), number, work, headers)).abort_handle());
        Ok(number)
    }
}

#[async_trait]
impl Transport for Wire {
    fn at(&self, address: SocketAddr) -> Arc<dyn Transport> {
        Arc::new(Wire { replica: address.port().into(), ..self.clone() })
    }

    async fn describe(&self) -> proto::Agent {
        proto::Agent::default()
    }

    async fn ping(&self) -> Result<()> {
        self.connect().await
    }

    async fn prepare(&self) -> Result<()> {
        self.connect().await
    }

    async fn send(&self, call: &CallContext, outgoing: &Outgoing) -> Result<Reply> {
        self.connect().await?;
        outgoing.gate.pass()?;
        let number = self.receive(call, &outgoing.message).inspect_err(|_| outgoing.gate.refused())?;
        let (mut items, turn, naming) = {
            let task = &mut self.world.agents.lock().tasks[number];
            (task.open_stream(number), task.turns.len() - 1, task.turns.last().unwrap().work.naming)
        };
        sleep(naming).await;
        let snapshot = items.recv().await;
        let (Some(Item::Update(snapshot)), false) = (snapshot, self.world.agents.lock().is_cut(self.replica)) else {
            return Err(broken());
        };
        self.world.agents.lock().tasks[number].turns[turn].named = Some(host::elapsed());
        let (first, streamed) = (stream::iter([Ok(Frame::Update(snapshot))]), self.kind != AgentKind::Polled);
        Ok(Reply { frames: if streamed { first.chain(frames(items)).boxed() } else { first.boxed() }, streamed })
    }

    async fn subscribe(&self, _: &CallContext, task_id: &str) -> Result<Frames> {
        let unsupported = || Error::new(Reason::AgentUnsupported, "it cannot be subscribed to");
        if self.kind != AgentKind::Modern {
            return Err(unsupported());
        }
        self.connect().await?;
        let mut agents = self.world.agents.lock();
        let (number, task) = agents.find(self.replica, task_id)?;
        if task.state.is_settled() { Err(unsupported()) } else { Ok(frames(task.open_stream(number))) }
    }

    async fn get(&self, _: &CallContext, task_id: &str) -> Result<proto::Task> {
        self.connect().await?;
        self.world.agents.lock().find(self.replica, task_id).map(|(number, task)| task.snapshot(number))
    }

    fn conceal(&self, _: &CallContext, _: &mut Message) {}

    async fn cancel(&self, _: &CallContext, task_id: &str) -> Result<()> {
        self.connect().await?;
        let mut agents = self.world.agents.lock();
        let (number, task) = agents.find(self.replica, task_id)?;
        if task.state.is_settled() && !task.state.is_question() {
            return Err(Error::new(Reason::AgentRefusedRequest, "the task has ended"));
        }
        task.runner.take().inspect(AbortHandle::abort);
        task.settle(number, State::Canceled);
        self.world.note(format_args!("task {number} is canceled"));
        Ok(())
    }

    async fn find(&self, _: &CallContext, outgoing: &Outgoing) -> Result<Option<proto::Task>> {
        if self.kind != AgentKind::Modern {
            return Ok(None);
        }
        self.connect().await?;
        let agents = self.world.agents.lock();
        let has_it = |task: &Task| {
            task.replica == self.replica && task.turns.iter().any(|turn| turn.message_id == outgoing.message.message_id)
        };
        Ok(agents.tasks.iter().position(has_it).map(|number| agents.tasks[number].snapshot(number)))
    }
}
