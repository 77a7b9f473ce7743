//! Who is asking.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::journal::Record;

/// Someone who may use the gateway, in one request. The default has no identity, and may use every agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Caller {
    /// Its name in the config.
    pub(crate) name: String,
    /// The agents that it may use; `None` for all.
    pub(crate) agents: Option<Arc<BTreeSet<String>>>,
    /// The person whom its token names, if it is a per-user caller. They have only their own work.
    pub(crate) user: String,
    /// It sees, cancels and erases everyone's work.
    pub(crate) is_admin: bool,
    pub(crate) address: Option<SocketAddr>,
}

impl Caller {
    pub(crate) fn may_use(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.contains(agent))
    }

    /// Whether work of this caller and user is its own.
    pub(crate) fn is(&self, caller: &str, user: &str) -> bool {
        self.name == caller && (self.user.is_empty() || self.user == user)
    }

    pub(crate) fn owns(&self, record: &Record) -> bool {
        self.is(&record.caller, &record.delegation.user)
    }

    /// Whoever answers a question may follow the turn that carries the answer.
    pub(crate) fn may_see(&self, record: &Record) -> bool {
        self.is_admin || self.owns(record) || record.answerer.as_ref().is_some_and(|it| self.is(&it.caller, &it.user))
    }

    /// The caller that authentication left in a request's extensions.
    pub(crate) fn of(extensions: &http::Extensions) -> Arc<Caller> {
        extensions.get().cloned().unwrap_or_default()
    }
}
