//! Following a task with no stream: subscribing again after a break, and polling.

use std::hash::{DefaultHasher, Hasher};
use std::time::Duration;

use prost::Message as _;
use tokio::time::{Instant, timeout};

use super::seam::{Crossing, Seam};
use super::{Driver, OPTIONAL_FETCH, Scope};
use crate::delegation::backoff::Backoff;
use crate::delegation::handle::Stop;
use crate::error::{Error, Reason, Result};
use crate::proto::{State, Update};

const ATTACHED_POLL: Duration = Duration::from_secs(1);
pub(super) const DETACHED_POLL: Duration = Duration::from_secs(5);
/// The longest that one poll, or one attempt to subscribe, may take.
const ATTEMPT: Duration = Duration::from_secs(30);
/// How long chunks that may be an echo wait for the event that tells.
const HOLD: Duration = Duration::from_millis(250);

pub(super) struct Resume {
    /// Why the agent is no longer heard. `None` while all is well, as with an agent that does not stream.
    cause: Option<Error>,
    /// The last attempt was a subscription that has given nothing live, so the next one polls.
    subscribed: bool,
    /// When the task last changed, if it has not changed since the last attempt.
    quiet_since: Option<Instant>,
    /// A hash of the last snapshot, once snapshots may repeat.
    pub(super) snapshot: Option<u64>,
    /// Set from a subscription's snapshot until its events are known to be news.
    seam: Option<Box<Seam>>,
    /// The stream being read is a subscription.
    has_crossed: bool,
    begun: bool,
    pub(super) backoff: Backoff,
}

impl Resume {
    pub(super) fn new(scope: &Scope) -> Resume {
        let ceiling = if scope.ledger.record().delegation.detached { DETACHED_POLL } else { ATTACHED_POLL };
        let backoff = Backoff::up_to(ceiling);
        Resume {
            cause: None,
            subscribed: false,
            quiet_since: None,
            snapshot: None,
            seam: None,
            has_crossed: false,
            begun: false,
            backoff,
        }
    }

    pub(super) fn after(&mut self, cause: Error) {
        if !self.subscribed {
            self.cause = Some(cause);
        }
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.subscribed
    }

    /// Whether this is one of a subscription's first events, or its last.
    pub(super) fn is_at_seam(&self, update: &Update) -> bool {
        self.subscribed || self.seam.is_some() || self.has_crossed && update.state().is_some_and(State::is_settled)
    }

    /// After this much silence, a snapshot is quicker than the stream.
    pub(super) fn longest_silence(&self) -> Option<Duration> {
        self.seam.as_ref().is_some_and(|seam| seam.is_holding()).then_some(HOLD)
    }

    /// False for a snapshot that only repeats the last one.
    pub(super) fn is_news(&mut self, update: &Update) -> bool {
        match update {
            _ if !self.begun => return true,
            Update::Task(task) => {
                let mut hasher = DefaultHasher::new();
                hasher.write(&task.encode_to_vec());
                let hash = hasher.finish();
                if self.snapshot.replace(hash) == Some(hash) {
                    return false;
                }
            }
            _ => {
                (self.subscribed, self.begun) = (false, false);
                self.backoff.reset();
            }
        }
        self.quiet_since = None;
        true
    }

    /// Says why the agent was not heard, and then why nothing could be done about it.
    fn give_up(&self, reason: Reason, why: impl std::fmt::Display) -> Stop {
        let cause = self.cause.as_ref().map_or("its reply was incomplete".into(), Error::to_string);
        Stop::Broken(Error::new(reason, format!("{cause}, and {why}")))
    }
}

impl Driver {
    /// Makes one attempt to hear of the task again.
    pub(super) async fn resume(&mut self) -> Result<(), Stop> {
        self.resume.seam = None;
        if !std::mem::replace(&mut self.resume.begun, true) && self.resume.cause.is_some() {
            self.scope.ledger.observer().resuming();
        }
        let task_id = self.scope.ledger.timeline().task_id().to_owned();
        if task_id.is_empty() {
            return self.find().await;
        }
        let patience = self.patience()?;
        self.pause().await?;
        let has_stream = std::mem::take(&mut self.resume.subscribed);
        if !has_stream && self.resume.cause.is_some() && !self.push_replaces_stream().await? {
            self.resume.subscribed =
                self.scope.during(timeout(patience, self.remote.subscribe(&task_id))).await? == Ok(true);
            if self.resume.subscribed {
                return Ok(());
            }
        }
        if !has_stream {
            self.ask_for_push(&task_id).await?;
        }
        let silent = |_| Err(Error::new(Reason::StreamBroken, "it did not answer a poll"));
        match self.scope.during(timeout(patience, self.remote.get(&task_id))).await?.unwrap_or_else(silent) {
            Ok(task) => {
                self.scope.ledger.read_clock();
                self.take(Update::Task(task)).await
            }
            Err(error) if is_passing(error.reason()) => {
                self.resume.cause.get_or_insert(error);
                Ok(())
            }
            Err(error) if self.resume.cause.is_none() => Err(Stop::Broken(error)),
            Err(error) => {
                Err(self.resume.give_up(Reason::StreamBroken, format_args!("the task cannot be followed: {error}")))
            }
        }
    }

    /// Takes one of a subscription's first events, or its last.
    pub(super) async fn take_at_seam(&mut self, update: Update) -> Result<(), Stop> {
        let news = match (&mut self.resume.seam, &update) {
            (None, Update::Task(task)) if !update.state().is_some_and(State::is_settled) => {
                (self.resume.seam, self.resume.has_crossed) = (Some(Seam::after(task).into()), true);
                vec![update]
            }
            (None, _) => vec![update],
            (Some(seam), _) => match seam.cross(update) {
                Crossing::Wait => Vec::new(),
                Crossing::Pass(update) => vec![*update],
                Crossing::Clear(updates) => {
                    self.resume.seam = None;
                    updates
                }
                Crossing::Doubt => {
                    self.remote.hang_up();
                    Vec::new()
                }
            },
        };
        for update in news {
            let update = self.checked_ending(update).await?;
            self.take(update).await?;
        }
        Ok(())
    }

    /// An agent that stores an event after it has sent it leaves a hole behind a subscription's snapshot, and no event
    /// shows that. So if the task as it ended has another text than was read, it takes the place of the last status.
    async fn checked_ending(&mut self, update: Update) -> Result<Update, Stop> {
        let timeline = self.scope.ledger.timeline();
        let is_ending = matches!(update, Update::Status(_)) && update.state().is_some_and(State::is_settled);
        // With a lane open, the status may be that lane's.
        if !is_ending || timeline.has_lane_on_stream() {
            return Ok(update);
        }
        let task_id = timeline.task_id().to_owned();
        Ok(match self.scope.during(timeout(OPTIONAL_FETCH, self.remote.get(&task_id))).await? {
            Ok(Ok(task))
                if task.status.as_ref().map(|status| status.state()) == update.state()
                    && !self.scope.ledger.timeline().agrees_with(&task) =>
            {
                Update::Task(task)
            }
            _ => update,
        })
    }

    /// How long the next attempt may take. A crashed agent's task says "working" for ever, so after a break an attached
    /// call gives up on a task that does not change. So does any turn whose message may never have arrived.
    fn patience(&mut self) -> Result<Duration, Stop> {
        let ledger = &self.scope.ledger;
        let in_doubt = !self.remote.task_to_continue().is_empty() && ledger.timeline().state() == State::Submitted;
        if self.resume.cause.is_none() || (ledger.record().delegation.detached && !in_doubt) {
            return Ok(ATTEMPT);
        }
        let limit = self.scope.engine.config().limits.stall_timeout;
        let reason = if in_doubt { Reason::DeliveryUnknown } else { Reason::StreamBroken };
        match limit.0.checked_sub(self.resume.quiet_since.get_or_insert_with(Instant::now).elapsed()) {
            Some(left) => Ok(left.min(ATTEMPT)),
            None => Err(self.resume.give_up(reason, format_args!("the task has not changed for {limit} since"))),
        }
    }

    /// The reply was lost before it named a task. The message is never sent again, but its task may be found.
    async fn find(&mut self) -> Result<(), Stop> {
        if let Ok(Some(task)) = self.scope.during(timeout(OPTIONAL_FETCH, self.remote.find())).await?
            && !task.id.is_empty()
        {
            self.scope.ledger.read_clock();
            self.take(Update::Task(task)).await?;
            if !self.scope.ledger.timeline().task_id().is_empty() {
                return Ok(());
            }
        }
        Err(if self.remote.has_replied() {
            self.resume.give_up(Reason::StreamBroken, "it named no task to follow")
        } else {
            self.resume
                .give_up(Reason::DeliveryUnknown, "it is unknown whether the message arrived; it was not sent again")
        })
    }
}

/// Whether a later poll may well succeed.
pub(super) fn is_passing(reason: Reason) -> bool {
    use Reason::*;
    matches!(reason, AgentUnreachable | AgentUnavailable | AgentRateLimited | AgentError | BadReply | StreamBroken)
}
