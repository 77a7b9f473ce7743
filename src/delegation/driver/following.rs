//! A driver's actions while the agent works: reading its stream, and asking for its task.

use std::future::{pending, poll_fn};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use super::dedup::fingerprint;
use super::machine::{News, Pause, Report};
use super::{Driver, OPTIONAL_FETCH};
use crate::agents::Frame;
use crate::config::PushMode;
use crate::delegation::Stop;
use crate::delegation::push::issue;
use crate::error::{Error, Reason, Result};
use crate::proto::{State, Task, Update};
use crate::timeline::{Input, Need};

fn state_of(task: &Task) -> State {
    task.status.as_ref().map_or(State::Unspecified, |status| status.state())
}

impl Driver {
    pub(super) async fn read(&mut self, until: Instant) -> Result<(), Stop> {
        let (link, alarm) = (&mut self.link, &mut self.alarm);
        let next = |context: &mut Context<'_>| {
            if let Poll::Ready(next) = link.poll_next(context) {
                return Poll::Ready(Some(next));
            }
            loop {
                if until < alarm.deadline() || (alarm.is_elapsed() && until > alarm.deadline()) {
                    alarm.as_mut().reset(until);
                }
                ready!(alarm.as_mut().poll(context));
                if until <= alarm.deadline() {
                    return Poll::Ready(None);
                }
            }
        };
        match self.scope.during(poll_fn(next)).await? {
            Some(next) => self.take_ready(next).await,
            None => self.report(Report::Silent),
        }
    }

    pub(super) async fn check(&mut self) -> Result<(), Stop> {
        let task = timeout(OPTIONAL_FETCH, self.link.get(&self.task_id()));
        let first = async {
            tokio::select! {
                biased;
                next = poll_fn(|context| self.link.poll_next(context)) => Ok(next),
                task = task => Err(task.ok().and_then(Result::ok)),
            }
        };
        match self.scope.during(first).await? {
            Ok(next) => self.take_ready(next).await,
            Err(task) => self.report(Report::Checked(task.map(|task| (fingerprint(&task), state_of(&task))))),
        }
    }

    /// Takes the stream's next item, and all that are ready behind it. No event ever waits for a timer or the network.
    async fn take_ready(&mut self, mut next: Option<Result<Frame>>) -> Result<(), Stop> {
        self.scope.recorder.read_clock();
        let mut heard = None;
        let ending = loop {
            let news = match next {
                Some(Ok(Frame::Update(update))) if self.dedup.must_see(&update) => {
                    Box::pin(self.take_subscribed(update)).await?
                }
                Some(Ok(Frame::Update(update))) => self.take(update).await.map(|()| News::Live)?,
                Some(Ok(Frame::Malformed)) => {
                    self.scope.recorder.step(Input::Malformed);
                    News::Nothing
                }
                Some(Err(error)) => break Some(Report::StreamFailed(error)),
                None => break Some(Report::StreamEnded),
            };
            heard = heard.max(Some(news));
            if !matches!(self.scope.recorder.timeline().need(), Need::Task | Need::EndOfStream | Need::Lanes) {
                break None;
            }
            if self.scope.recorder.batch_is_full() {
                self.scope.commit().await?;
                // An agent that never pauses must not keep the thread from the readers, or from other work.
                yield_now().await;
                break None;
            }
            match poll_fn(|context| Poll::Ready(self.link.poll_next(context))).await {
                Poll::Ready(ready) => next = ready,
                Poll::Pending => break None,
            }
        };
        heard.map_or(Ok(()), |news| self.report(Report::Heard(news)))?;
        let Some(ending) = ending else { return Ok(()) };
        if let Report::StreamFailed(error) = &ending {
            self.scope.recorder.step(Input::StreamFailed(error.clone()));
        }
        self.hang_up(matches!(ending, Report::StreamEnded));
        self.report(ending)
    }

    async fn take(&mut self, update: Update) -> Result<(), Stop> {
        if update.state().is_some_and(State::is_settled) || matches!(update, Update::Message(_)) {
            self.scope.catch_up_with_children(update.state().is_some()).await?;
        }
        self.scope.recorder.step(Input::Update(update));
        Ok(())
    }

    /// Takes an event that was asked for, and so may repeat the last one.
    async fn take_if_new(&mut self, update: Update) -> Result<News, Stop> {
        let news = self.dedup.news(&update);
        if news > News::Nothing {
            self.scope.recorder.read_clock();
            self.take(update).await?;
        }
        Ok(news)
    }

    /// Takes one of a subscription's first events, or its last.
    async fn take_subscribed(&mut self, update: Update) -> Result<News, Stop> {
        let Some(updates) = self.dedup.filter(update) else {
            self.link.hang_up();
            return Ok(News::Nothing);
        };
        let mut news = News::Nothing;
        for update in updates {
            let update = self.checked_ending(update).await?;
            news = news.max(self.take_if_new(update).await?);
        }
        Ok(news)
    }

    /// An agent that stores an event after it has sent it leaves a hole behind a subscription's snapshot, and no event
    /// shows that. So if the task as it ended has another text than was read, it takes the place of the last status.
    async fn checked_ending(&mut self, update: Update) -> Result<Update, Stop> {
        let is_ending = matches!(update, Update::Status(_)) && update.state().is_some_and(State::is_settled);
        // With a lane open, the status may be that lane's.
        if !is_ending || self.scope.recorder.timeline().has_lane_on_stream() {
            return Ok(update);
        }
        let task = self.optional_fetch().await?.filter(|task| Some(state_of(task)) == update.state());
        Ok(task.filter(|task| !self.scope.recorder.timeline().agrees_with(task)).map_or(update, Update::Task))
    }

    async fn optional_fetch(&mut self) -> Result<Option<Box<Task>>, Stop> {
        let task = timeout(OPTIONAL_FETCH, self.link.get(&self.task_id()));
        Ok(self.scope.during(task).await?.ok().and_then(Result::ok))
    }

    pub(super) async fn fetch(&mut self) -> Result<(), Stop> {
        let task = self.optional_fetch().await?;
        self.scope.recorder.step(Input::Fetched(task));
        Ok(())
    }

    pub(super) async fn pause(&mut self, pause: Pause) -> Result<Report, Stop> {
        let handle = self.scope.handle.clone();
        let notified = async {
            let Some(from) = pause.notified_from else { return pending().await };
            sleep_until(from).await;
            poll_fn(|context| handle.poll_notified(context)).await;
        };
        let woken = async {
            tokio::select! {
                biased;
                () = notified => true,
                () = sleep_until(pause.until) => false,
            }
        };
        let was_notified = self.scope.during(woken).await?;
        if was_notified {
            self.scope.recorder.observer().notified();
        }
        Ok(Report::Paused { was_notified })
    }

    pub(super) async fn subscribe(&mut self, limit: Duration) -> Result<Report, Stop> {
        if self.push_replaces_stream().await? {
            return Ok(Report::Subscribed(Err(Reason::AgentUnsupported)));
        }
        let task_id = self.task_id();
        let subscribed = self.scope.during(timeout(limit, self.link.subscribe(&task_id))).await?;
        let subscribed = subscribed.map_or(Err(Reason::StreamBroken), |it| it.map_err(|error| error.reason()));
        Ok(Report::Subscribed(subscribed.inspect(|()| self.dedup.subscribed())))
    }

    pub(super) async fn poll(&mut self, limit: Duration) -> Result<Report, Stop> {
        let task = timeout(limit, self.link.get(&self.task_id()));
        Ok(Report::Polled(match self.scope.during(task).await? {
            Ok(Ok(task)) => Ok(self.take_if_new(Update::Task(task)).await?),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(Error::new(Reason::StreamBroken, "it did not answer a poll")),
        }))
    }

    /// The reply was lost before it named a task. The message is never sent again, but its task may be found.
    pub(super) async fn find(&mut self) -> Result<Report, Stop> {
        if let Ok(Some(task)) = self.scope.during(timeout(OPTIONAL_FETCH, self.link.find())).await? {
            let news = self.take_if_new(Update::Task(task)).await?;
            if self.progress().has_task_id {
                return Ok(Report::Polled(Ok(news)));
            }
        }
        Ok(Report::NotFound)
    }

    /// The gateway's public URL, if this work may be followed by push.
    async fn push_url(&mut self) -> Result<Option<Url>, Stop> {
        let may_push = self.machine.is_movable() && self.link.agent.config.push != PushMode::Never;
        let url = may_push.then(|| self.scope.launcher.registry.config().listen.public_url.clone()).flatten();
        let Some(url) = url else { return Ok(None) };
        Ok(self.scope.during(self.link.router.offers_push()).await?.then_some(url))
    }

    /// Whether to hold no stream, even if the agent has one.
    pub(super) async fn push_replaces_stream(&mut self) -> Result<bool, Stop> {
        Ok(self.link.agent.config.push == PushMode::Always && self.push_url().await?.is_some())
    }

    /// Asks the agent to say when the task changes. This is a request of its own, so an agent that dislikes the URL
    /// cannot refuse the work over it, and one that streams is not slowed by a callback for each token.
    pub(super) async fn ask_for_push(&mut self) -> Result<Report, Stop> {
        let Some(url) = self.push_url().await? else { return Ok(Report::AskedForPush(Err(Reason::AgentUnsupported))) };
        let (id, task_id, is_first) = (self.scope.handle.id.clone(), self.task_id(), self.callback.is_none());
        let (store, router, callback) = (self.scope.recorder.store().clone(), &self.link.router, &mut self.callback);
        let asking = async {
            let callback = match callback {
                Some(callback) => callback,
                None => callback.insert(issue(store, id.clone(), url).await?.into()),
            };
            let asked = timeout(OPTIONAL_FETCH, router.ask_for_push(&task_id, callback)).await;
            asked.unwrap_or_else(|_| Err(Error::new(Reason::AgentUnavailable, "it did not answer")))
        };
        let asked = self.scope.during(asking).await?;
        if let (Err(error), true) = (&asked, is_first) {
            let agent = &self.link.agent.name;
            tracing::warn!(agent, delegation_id = id, %error, "no push notifications, so the task is polled");
        }
        Ok(Report::AskedForPush(asked.map_err(|error| error.reason())))
    }
}
