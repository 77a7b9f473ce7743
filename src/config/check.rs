//! The rules that settings must meet, whether they come from a file, from flags or from code.

use std::collections::HashSet;
use std::fmt;

use http::{HeaderName, HeaderValue};
use url::Url;

use super::{AgentConfig, Config, Limits, Span};
use crate::error::{Error, Reason};

/// What is wrong with one key. It never quotes the value, which may be a secret.
#[derive(Debug)]
pub(super) struct Problem {
    pub(super) key: Key,
    pub(super) message: String,
}

pub(super) type Checked = Result<(), Problem>;

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, name) in self.key.0.iter().enumerate() {
            // A missing space, as in `{authorization:Bearer abc}`, makes a value part of its key.
            let end = name.find(|c: char| !c.is_alphanumeric() && !"_-./".contains(c)).unwrap_or(name.len());
            let shown = &name[..name.floor_char_boundary(end.min(80))];
            let cut = if shown.len() < name.len() { "…" } else { "" };
            write!(out, "{shown}{cut}{}", if index + 1 < self.key.0.len() { "." } else { ": " })?;
        }
        out.write_str(&self.message)
    }
}

/// The path to a setting, such as `agents.planner.url`. The loader finds the line from it.
#[derive(Clone, Debug, Default)]
pub(super) struct Key(pub(super) Vec<String>);

impl Key {
    /// The key under this one: a field, a name in a map, or an index in a list.
    pub(super) fn at(&self, name: impl ToString) -> Key {
        Key(self.0.iter().cloned().chain([name.to_string()]).collect())
    }

    pub(super) fn problem(self, message: impl Into<String>) -> Problem {
        Problem { key: self, message: message.into() }
    }

    pub(super) fn require(self, holds: bool, message: &str) -> Checked {
        if holds { Ok(()) } else { Err(self.problem(message)) }
    }

    pub(super) fn positive(self, count: usize) -> Checked {
        self.require(count > 0, "must be more than zero")
    }

    pub(super) fn timeout(self, span: Span) -> Checked {
        self.require(!span.0.is_zero() && span <= Span::MAX, "must be more than zero, and at most 10 years")
    }

    pub(super) fn http_url(self, url: &Url) -> Checked {
        self.require(matches!(url.scheme(), "http" | "https"), "must start with http:// or https://")
    }

    /// A name that is safe in a URL path, a metric label and a log line.
    pub(super) fn name(self, name: &str) -> Checked {
        let holds = name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        self.require(holds, "a name is 1 to 64 of a-z, A-Z, 0-9, `_`, `-` and `.`, and starts with a letter or digit")
    }

    pub(super) fn header_name(self, name: &str) -> Checked {
        const FRAMING: [&str; 6] = ["connection", "content-length", "keep-alive", "te", "transfer-encoding", "upgrade"];
        match HeaderName::try_from(name) {
            Ok(name) => self.require(!FRAMING.contains(&name.as_str()), "this header belongs to the connection"),
            Err(_) => Err(self.problem("is not an HTTP header name")),
        }
    }

    pub(super) fn header_value(self, value: &str) -> Checked {
        self.require(HeaderValue::from_str(value).is_ok(), "a header cannot hold a line break or a control character")
    }
}

impl Config {
    /// Refuses settings that cannot be used. Those from `load` have passed already.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.check().map_err(|problem| Error::new(Reason::InvalidConfig, problem.to_string()))
    }

    pub(super) fn check(&self) -> Checked {
        let top = Key::default();
        for (name, agent) in &self.agents {
            top.at("agents").at(name).name(name)?;
            check_agent(agent, &top.at("agents").at(name))?;
            for (index, approver) in agent.approvers.iter().enumerate() {
                let key = top.at("agents").at(name).at("approvers").at(index);
                key.require(self.callers.contains_key(approver), "is not the name of one of the `callers`")?;
            }
        }
        for (name, caller) in &self.callers {
            caller.quota.check(&top.at("callers").at(name).at("quota"))?;
        }
        self.discovery.check(&top.at("discovery"))?;
        self.check_tools(&top)?;
        self.check_callers(&top)?;
        self.listen.check(&top.at("listen"))?;
        self.check_exposed(&top)?;
        self.check_sealed(&top)?;
        check_limits(&self.limits, &top.at("limits"))?;
        if let Some(url) = &self.journal.valkey_url {
            let schemes = ["redis", "rediss", "valkey", "valkeys", "unix", "redis+unix", "valkey+unix"];
            let holds = Url::parse(url.expose()).is_ok_and(|url| schemes.contains(&url.scheme()));
            top.at("journal").at("valkey_url").require(holds, "expected a URL such as redis://valkey:6379")?;
        }
        if self.journal.valkey_ca_file.is_some() {
            let url = self.journal.valkey_url.as_ref().and_then(|url| Url::parse(url.expose()).ok());
            let is_tls = url.is_some_and(|url| matches!(url.scheme(), "rediss" | "valkeys"));
            top.at("journal").at("valkey_ca_file").require(is_tls, "needs a valkey_url that begins with rediss://")?;
        }
        self.telemetry.check(&top.at("telemetry"))
    }
}

fn check_agent(agent: &AgentConfig, key: &Key) -> Checked {
    super::endpoint::check_endpoints(agent, key)?;
    for (name, span) in [
        ("timeout", agent.timeout),
        ("detached_timeout", agent.detached_timeout),
        ("question_timeout", agent.question_timeout),
    ] {
        span.map_or(Ok(()), |span| key.at(name).timeout(span))?;
    }
    agent.quota.check(&key.at("quota"))?;
    key.at("breaker").at("pause").timeout(agent.breaker.pause)?;
    super::outbound::check_outbound(agent, key)?;
    let mut seen = HashSet::new();
    for (name, value) in &agent.headers {
        let key = || key.at("headers").at(name);
        key().header_name(name)?;
        key().header_value(value.expose())?;
        key().require(seen.insert(name.to_ascii_lowercase()), "is set twice; header names ignore case")?;
    }
    for (index, name) in agent.forward_headers.iter().enumerate() {
        key.at("forward_headers").at(index).header_name(name)?;
    }
    Ok(())
}

fn check_limits(limits: &Limits, key: &Key) -> Checked {
    let holds_the_program = limits.memory.is_none_or(|memory| memory >= super::Size::mebibytes(64));
    key.at("memory").require(holds_the_program, "must be at least 64MiB")?;
    key.at("request_size").positive(limits.request_size.0)?;
    key.at("event_size").positive(limits.event_size.0)?;
    key.at("answer_size").positive(limits.answer_size.0)?;
    key.at("journal_size").positive(limits.journal_size.0)?;
    key.at("json_depth").positive(limits.json_depth)?;
    key.at("depth").positive(limits.depth as usize)?;
    key.at("fan_out").positive(limits.fan_out)?;
    key.at("lanes").positive(limits.lanes)?;
    key.at("timeout").timeout(limits.timeout)?;
    key.at("detached_timeout").timeout(limits.detached_timeout)?;
    key.at("question_timeout").timeout(limits.question_timeout)?;
    key.at("stall_timeout").timeout(limits.stall_timeout)
}
