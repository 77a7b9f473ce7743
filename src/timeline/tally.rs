//! Adds up what a tree of delegations has spent, from the events that reach its top.
//!
//! Each delegation has one share. Its agent's reports count as they come, so that a budget can stop it and a cancel
//! loses nothing, and its outcome then states them for good.

use std::collections::HashMap;
use std::sync::Arc;

use rust_decimal::Decimal;

use super::object::Object;
use super::usage::{self, Meter};
use crate::config::{Config, Price};
use crate::proto::event::Kind;
use crate::proto::{Event, Lane, Outcome, Usage};
use crate::spend::{Spend, parse_cost};

/// The metadata key under which another gateway, or an internal agent, says what has been spent so far.
pub(crate) const SPEND_KEY: &str = "baton.spend";

#[derive(Default)]
pub(crate) struct Tally {
    /// For the agents' prices.
    config: Option<Arc<Config>>,
    pub(super) own: Share,
    /// The delegations below, at any depth, by their lanes.
    nested: HashMap<String, Share>,
    nested_total: Spend,
}

/// What one delegation has spent.
#[derive(Default)]
pub(super) struct Share {
    pub(super) meter: Meter,
    price: Option<Box<Price>>,
    remote: Option<Box<Remote>>,
    /// What its outcome states, and what the meter showed then. Background lanes may add to it.
    stated: Option<(Spend, Usage)>,
}

/// What the gateway that serves the agent has reported.
#[derive(Default)]
struct Remote {
    /// Of the turn alone, at that gateway's price.
    cost: Option<Decimal>,
    /// What the turn's sub-agents have spent there.
    below: Spend,
    /// That gateway shares this one's journal, and so has entered it all in the ledger.
    is_counted: bool,
}

impl Tally {
    /// For a turn of `agent`, at the prices in `config`.
    pub(crate) fn new(config: Arc<Config>, agent: &str) -> Tally {
        Tally { own: Share::of(Some(&config), agent), config: Some(config), ..Tally::default() }
    }

    /// What the turn itself has spent.
    pub(crate) fn turn(&self) -> Spend {
        self.own.turn()
    }

    /// What the turn and all below it have spent.
    pub(crate) fn total(&self) -> Spend {
        self.own.total().plus(self.nested_total)
    }

    /// The tokens and the cost that no other delegation enters in this journal's ledger.
    pub(crate) fn chargeable(&self) -> Spend {
        match self.own.remote.as_deref() {
            Some(Remote { is_counted: true, cost: Some(_), .. }) => Spend::default(),
            Some(Remote { is_counted: true, .. }) => Spend { cost: self.turn().cost, ..Spend::default() },
            _ => self.own.total().minus(Spend::DELEGATION),
        }
    }

    /// Gives a nested delegation its share.
    pub(super) fn open(&mut self, lane: &Lane) {
        if !lane.delegation_id.is_empty() && !self.nested.contains_key(&lane.id) {
            self.nested.insert(lane.id.clone(), Share::of(self.config.as_ref(), &lane.name));
            self.nested_total = self.nested_total.plus(Spend::DELEGATION);
        }
    }

    /// Takes an event of any lane. False if it says nothing of spend, as nearly all do.
    pub(crate) fn take(&mut self, event: &Event) -> bool {
        let (outer, inner, is_closing) = match &event.kind {
            Some(Kind::Lane(lane)) => return (self.open(lane), true).1,
            Some(Kind::Outcome(outcome)) => return self.change(&event.lane_id, |share, _| share.state(outcome)),
            Some(Kind::StatusUpdate(update)) => {
                let status = update.status.as_ref();
                let message = status.and_then(|status| status.message.as_ref());
                (&*update.metadata, message.map(|it| &*it.metadata), status.is_some_and(|it| it.state().is_settled()))
            }
            Some(Kind::ArtifactUpdate(update)) => {
                (&*update.metadata, update.artifact.as_ref().map(|artifact| &*artifact.metadata), false)
            }
            Some(Kind::Message(message)) => (&*message.metadata, None, false),
            Some(Kind::Task(task)) if task.metadata.contains(SPEND_KEY) => (&*task.metadata, None, true),
            _ => return false,
        };
        // Every report has "token" or "Token" in a key.
        let [outer, inner] =
            [outer, inner.unwrap_or_default()].map(|json| if json.contains("oken") { json } else { "" });
        !(outer.is_empty() && inner.is_empty())
            && self.change(&event.lane_id, |share, is_main| {
                share.read(&Object::of(outer), &Object::of(inner), is_main && is_closing);
            })
    }

    /// Changes the share of the delegation that a lane belongs to. `change` is told whether that is its main lane.
    fn change(&mut self, lane_id: &str, change: impl FnOnce(&mut Share, bool)) -> bool {
        let mut enclosing = std::iter::successors(Some(lane_id), |id| Some(id.rsplit_once('/')?.0));
        let owner = enclosing.find(|id| self.nested.contains_key(*id));
        match owner.and_then(|owner| self.nested.get_mut(owner)) {
            Some(share) => {
                let others = self.nested_total.minus(share.total());
                change(share, owner == Some(lane_id));
                self.nested_total = others.plus(share.total());
            }
            None => change(&mut self.own, lane_id.is_empty()),
        }
        true
    }
}

impl Share {
    fn of(config: Option<&Arc<Config>>, agent: &str) -> Share {
        Share { price: config.and_then(|config| config.agents.get(agent)?.price).map(Box::new), ..Share::default() }
    }

    /// Takes any report in the metadata of an event, or of what that carries.
    #[inline]
    pub(super) fn read(&mut self, outer: &Object<'_>, inner: &Object<'_>, is_closing: bool) {
        if !outer.is_empty() && self.read_remote(outer) {
            return;
        }
        match usage::reported(outer).or_else(|| usage::reported(inner)) {
            Some(report) if is_closing => self.meter.close(report),
            Some(report) => self.meter.call(report),
            None => {}
        }
    }

    /// Takes a report under [`SPEND_KEY`], and says whether there is one.
    pub(super) fn read_remote(&mut self, metadata: &Object<'_>) -> bool {
        let report = metadata.object(SPEND_KEY);
        if report.is_empty() {
            return false;
        }
        let (turn, total) = (spend_in(&report.object("turn")), report.object("total"));
        if turn.tokens() > 0 {
            let count = |tokens: u64| u32::try_from(tokens).unwrap_or(u32::MAX);
            self.meter
                .close(Usage { input_tokens: count(turn.input_tokens), output_tokens: count(turn.output_tokens) });
        }
        if !total.is_empty() {
            let below = spend_in(&total).minus(Spend { delegations: 1, ..turn });
            self.remote = Some(Box::new(Remote { cost: turn.cost, below, is_counted: report.is_true("counted") }));
        }
        true
    }

    /// What the turn has cost so far. A call has its price only if it reached the agent.
    pub(super) fn cost(&self, has_reached_agent: bool) -> Option<Decimal> {
        let own = self.price.as_ref().map(|price| {
            let tokens = price.of_tokens(&self.meter.total().unwrap_or_default().into());
            if has_reached_agent { tokens.saturating_add(price.of_call()) } else { tokens }
        });
        match self.remote.as_deref() {
            Some(remote) if remote.is_counted => remote.cost.or(own),
            remote => own.or(remote.and_then(|remote| remote.cost)),
        }
    }

    pub(super) fn state(&mut self, outcome: &Outcome) {
        let cost = parse_cost(&outcome.cost);
        // An outcome that was made with no timeline states nothing.
        if outcome.usage.is_some() || cost.is_some() {
            let stated = Spend { cost, delegations: 1, ..outcome.usage.unwrap_or_default().into() };
            self.stated = Some((stated, self.meter.total().unwrap_or_default()));
        }
    }

    fn turn(&self) -> Spend {
        let reported = Spend::from(self.meter.total().unwrap_or_default());
        let Some((stated, then)) = self.stated else {
            return Spend { delegations: 1, cost: self.cost(false), ..reported };
        };
        let since = reported.minus(then.into());
        stated.plus(Spend { cost: self.price.as_ref().map(|price| price.of_tokens(&since)), ..since })
    }

    fn total(&self) -> Spend {
        self.turn().plus(self.remote.as_ref().map(|remote| remote.below).unwrap_or_default())
    }
}

fn spend_in(report: &Object<'_>) -> Spend {
    // A2A's gRPC binding writes 1 as 1.0.
    let count = |key| report.text(key).parse::<f64>().unwrap_or_default();
    Spend {
        input_tokens: count("input_tokens") as u64,
        output_tokens: count("output_tokens") as u64,
        delegations: count("delegations") as u32,
        cost: parse_cost(&report.text("cost")),
    }
}
