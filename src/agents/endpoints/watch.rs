//! An endpoint's description and health, for whoever asks. The endpoint is looked at in the background, and only while
//! somebody is asking.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::Endpoint;
use crate::error::{Error, Reason};
use crate::proto::{Agent, Health};
use crate::runtime;

/// What was seen this recently needs no new look.
const FRESH: Duration = Duration::from_secs(2);
/// What is older than this is not passed off as the endpoint's health.
const STALE: Duration = Duration::from_secs(6);
/// How long after a look began a reader stops waiting for it: if it has a recent result to show, and if it has none.
const GLANCE: Duration = Duration::from_millis(100);
pub(super) const LOOK: Duration = Duration::from_secs(1);
/// An endpoint that has kept a look waiting for this long counts as unavailable.
pub(super) const HUNG: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Sight {
    /// What the last look found, and when it ended.
    seen: Option<(Instant, Agent)>,
    /// When the current look began, if one is under way.
    looking: Option<Instant>,
}

fn unavailable(agent: Agent, error: &Error) -> Agent {
    Agent { health: Health::Unavailable.into(), error: Some(error.into()), ..agent }
}

impl Endpoint {
    /// What is known of it. The first look of all is given `patience`.
    pub(super) async fn health(self: &Arc<Self>, patience: Duration) -> Agent {
        let mut sight = self.sight.subscribe();
        let seen = sight.borrow().seen.as_ref().map(|(time, _)| *time);
        let has_news = seen.is_none_or(|seen| self.status.breaker.lock().has_news_since(seen));
        if has_news || seen.is_none_or(|seen| seen.elapsed() >= FRESH) {
            let patience = match seen {
                Some(seen) if !has_news && seen.elapsed() < STALE => GLANCE,
                Some(_) => LOOK,
                None => patience,
            };
            let _ = timeout_at(self.begin_look() + patience, sight.wait_for(|sight| sight.looking.is_none())).await;
        }

        let (time, mut agent) = sight.borrow().seen.clone().map_or_else(Default::default, |it| (Some(it.0), it.1));
        let waited = sight.borrow().looking.map(|began| began.elapsed());
        if let Some(open) = self.status.breaker.lock().error() {
            return unavailable(agent, &open);
        }
        if waited.is_some_and(|waited| waited >= HUNG) {
            let message = format!("{} has not answered in {HUNG:?}", self.name);
            return unavailable(agent, &Error::new(Reason::AgentUnreachable, message));
        }
        if time.is_none_or(|time| time.elapsed() >= STALE) {
            (agent.health, agent.error) = (Health::Unspecified.into(), None);
            agent.warnings.push("it has been asked, and has yet to answer".into());
        }
        agent
    }

    /// What its card says, with no more requests than the card's own lifetime calls for.
    pub(super) async fn card(&self) -> Agent {
        if !self.is_open() {
            return self.transport.describe().await;
        }
        // One that is known to be down does not hold up a list of tools.
        timeout(LOOK, self.transport.describe()).await.unwrap_or_default()
    }

    /// Begins a look, unless one is under way. Gives the time at which that began.
    fn begin_look(self: &Arc<Self>) -> Instant {
        let (mut began, mut is_new) = (Instant::now(), false);
        self.sight.send_if_modified(|sight| {
            is_new = sight.looking.is_none();
            began = *sight.looking.get_or_insert(began);
            false
        });
        if is_new {
            let endpoint = self.clone();
            runtime::spawn(async move {
                let agent = endpoint.look().await;
                endpoint.sight.send_replace(Sight { seen: Some((Instant::now(), agent)), looking: None });
            });
        }
        began
    }

    async fn look(&self) -> Agent {
        let began = Instant::now();
        // While the breaker is open it is pinged only once the pause is over. A failure starts no new pause, which
        // would take the calls' turn.
        if self.is_open() && self.check().is_ok() && self.ping().await.is_ok() {
            self.answered();
        }
        let agent = self.card().await;
        let was_heard = self.status.breaker.lock().is_heard_within(FRESH, began);
        // A card may be a day old. An internal agent has none, and has just been asked.
        if agent.health() != Health::Ready || was_heard || self.is_open() || !self.transport.keeps_tasks() {
            return agent;
        }
        let pinged = self.ping().await;
        self.note(began, pinged.as_ref().err());
        match pinged {
            Err(error) if error.reason() != Reason::Overloaded => unavailable(agent, &error),
            _ => agent,
        }
    }
}
