//! The simulated callers. They retry and resume as the docs tell them to, and write down all that they are told.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::scenario::{Ending, Verb, Work};
use super::{World, host, people};
use crate::engine::{Caller, Engine, Events, Origin};
use crate::error::{Error, Reason, Result};
use crate::proto::{DelegateRequest, Event, Outcome, State};

const ATTEMPTS: usize = 12;

/// One call to a gateway that ran to its end.
pub(super) struct Exchange {
    pub(super) key: String,
    pub(super) kind: Kind,
    pub(super) began: Duration,
    pub(super) ended: Duration,
    /// Its gateway was frozen for some of the time.
    pub(super) was_frozen: bool,
    pub(super) error: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Call,
    Watch,
    Cancel,
}

/// What one caller has learned of one delegation.
#[derive(Default)]
pub(super) struct Knowledge {
    pub(super) key: String,
    pub(super) id: String,
    /// From any number of streams, each of which went on from the last.
    pub(super) events: Vec<Event>,
    pub(super) outcome: Option<(Duration, Outcome)>,
}

#[derive(Clone)]
pub(super) struct Client {
    world: Arc<World>,
    work: Arc<Work>,
    headers: HeaderMap,
    /// The outcome whose question this answers.
    asked: Option<Outcome>,
    agent: &'static str,
    knows: Arc<Mutex<Knowledge>>,
}

/// How an attempt failed. `None` is a gateway that is gone.
type Failure = Option<Error>;

fn is_transient(failure: &Failure) -> bool {
    use Reason::*;
    failure.as_ref().is_none_or(|error| matches!(error.reason(), JournalUnavailable | ShuttingDown | UnknownAgent))
}

impl Client {
    pub(super) fn new(world: &Arc<World>, work: &Arc<Work>, headers: HeaderMap) -> Client {
        let knows = world.new_knowledge(&work.key);
        Client { world: world.clone(), work: work.clone(), headers, asked: None, agent: work.agent.name(), knows }
    }

    /// An agent does not wait for the detached work that it starts.
    pub(super) fn run_for_agent(self) -> BoxFuture<'static, ()> {
        async move {
            if self.work.verb != Verb::Start {
                return self.run().await;
            }
            if self.retrying().await {
                tokio::spawn(async move { futures_util::join!(self.watch(), self.cancel()) });
            }
        }
        .boxed()
    }

    pub(super) fn run(self) -> BoxFuture<'static, ()> {
        async move {
            let _busy = self.world.busy();
            for &(after, deed) in &self.work.people {
                tokio::spawn(people::act(self.world.clone(), self.work.clone(), after, deed));
            }
            let own = async {
                match self.work.leaves_after {
                    Some(after) => _ = timeout(after, self.retrying()).await,
                    None if self.retrying().await && self.work.verb == Verb::Start => self.watch().await,
                    None => {}
                }
            };
            let twin = self.work.twin.map(|after| {
                let twin = Client { knows: self.world.new_knowledge(&self.work.key), ..self.clone() };
                async move {
                    sleep(after).await;
                    twin.retrying().await
                }
            });
            futures_util::join!(own, self.cancel(), OptionFuture::from(twin));
            let outcome = self.knows.lock().outcome.clone().filter(|(_, it)| it.state() == State::InputRequired);
            if let (Ending::Asks(next), Some((_, asked))) = (&self.work.ending, outcome) {
                let next = Client::new(&self.world, next, self.headers.clone());
                Client { asked: Some(asked), agent: self.agent, ..next }.run().await;
            }
        }
        .boxed()
    }

    /// Runs one call inside some gateway's process.
    async fn call<F>(&self, kind: Kind, call: impl FnOnce(Client, Engine) -> F) -> Result<(), Failure>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (index, process, engine) = self.world.any_gateway().ok_or(None)?;
        let (key, began) = (self.work.key.clone(), host::elapsed());
        self.world.note(format_args!("{key}: {kind:?} on gateway {index}"));
        let result = AbortOnDropHandle::new(process.spawn(call(self.clone(), engine))).await;
        let result = result.map_err(|error| assert!(error.is_cancelled(), "{error}")).map_err(|()| None)?;
        self.world.note(format_args!("{key}: {kind:?} gives {:?}", result.as_ref().map_err(Error::to_string)));
        let (error, was_frozen) = (result.as_ref().err().map(Error::reason), process.was_frozen_since(began));
        self.world.exchanges.lock().push(Exchange { key, kind, began, ended: host::elapsed(), was_frozen, error });
        result.map_err(Some)
    }

    /// Whether the call succeeded in the end.
    async fn retrying(&self) -> bool {
        for _ in 0..ATTEMPTS {
            match self.call(Kind::Call, Client::attempt).await {
                Err(failure) if self.work.retries && is_transient(&failure) && self.knows.lock().outcome.is_none() => {
                    sleep(host::dice().millis(100..2500)).await;
                }
                result => return result.is_ok(),
            }
        }
        false
    }

    async fn attempt(self, engine: Engine) -> Result<()> {
        let asked = self.asked.clone().unwrap_or_default();
        let request = DelegateRequest {
            agent: self.agent.into(),
            text: self.work.key.clone(),
            task_id: asked.task_id,
            context_id: asked.context_id,
            wait_for_answer: Some(self.work.waits),
            timeout: self.work.timeout.try_into().ok(),
            request_id: if self.work.retries { self.work.key.clone() } else { String::new() },
            ..DelegateRequest::default()
        };
        let origin = Origin { headers: self.headers.clone(), ..Origin::default() };
        match self.work.verb {
            Verb::Start => {
                let id = engine.start(origin, request).await?.message.id;
                self.knows.lock().id = id;
            }
            Verb::Delegate => {
                let delegation = engine.delegate(origin, request).await?.into_whole();
                let mut knows = self.knows.lock();
                (knows.id, knows.outcome) = (delegation.id, delegation.outcome.map(|it| (host::elapsed(), it)));
            }
            Verb::Stream => {
                let events = engine.stream(origin, request).await?;
                self.start_over();
                self.knows.lock().id = events.delegation_id().to_owned();
                self.read(events).await?;
            }
        }
        Ok(())
    }

    /// Keeps what has been read for the checks, and forgets it here.
    fn start_over(&self) {
        let mut knows = self.knows.lock();
        let earlier = self.world.new_knowledge(&knows.key);
        (earlier.lock().id, earlier.lock().events) = (knows.id.clone(), std::mem::take(&mut knows.events));
    }

    async fn read(&self, mut events: Events) -> Result<()> {
        while let Some(event) = events.next().await.transpose()? {
            let mut knows = self.knows.lock();
            if let Some(outcome) = event.outcome() {
                knows.outcome.get_or_insert((host::elapsed(), outcome.clone()));
            }
            knows.events.push(event);
        }
        Ok(())
    }

    async fn watch(&self) {
        let _busy = self.world.busy();
        let watch = |client: Client, engine: Engine| async move {
            let (id, after) = {
                let knows = client.knows.lock();
                (knows.id.clone(), knows.events.last().map_or(0, |last| last.sequence))
            };
            client.read(engine.delegations().watch(&Caller::default(), &id, after).await?).await
        };
        for _ in 0..2 * ATTEMPTS {
            match self.call(Kind::Watch, watch).await {
                Err(Some(error)) if error.reason() == Reason::EventsNotKept && host::dice().one_in(3) => {
                    self.start_over()
                }
                Err(Some(error)) if matches!(error.reason(), Reason::EventsNotKept | Reason::UnknownDelegation) => {}
                Err(failure) if is_transient(&failure) => {}
                _ => return,
            }
            sleep(host::dice().millis(100..2500)).await;
        }
    }

    async fn cancel(&self) {
        let Some(after) = self.work.cancels_after else { return };
        let _busy = self.world.busy();
        sleep(after).await;
        let cancel = |client: Client, engine: Engine| async move {
            let id = client.knows.lock().id.clone();
            let delegation = engine.delegations().cancel(&Caller::default(), &id).await?;
            let knowledge = client.world.new_knowledge(&client.work.key);
            let mut knows = knowledge.lock();
            (knows.id, knows.outcome) = (id, Some((host::elapsed(), delegation.outcome.unwrap())));
            Ok(())
        };
        if !self.knows.lock().id.is_empty() {
            let _ = self.call(Kind::Cancel, cancel).await;
        }
    }
}
