//! What a seed stands for: the gateways, the work that callers bring, and the faults.

use std::sync::Arc;
use std::time::Duration;

use super::agents::REPLICAS;
use super::host::Dice;

/// Callers begin within this many milliseconds.
const BUSY: u64 = 4000;

#[derive(Debug)]
pub(super) struct Scenario {
    /// For each gateway, the agent that its config lacks until the faults are over.
    pub(super) gateways: Vec<Option<AgentKind>>,
    /// How many processes serve each agent.
    pub(super) replicas: usize,
    pub(super) is_shared: bool,
    /// The store has room for only a few ended delegations.
    pub(super) is_cramped: bool,
    pub(super) work: Vec<(Duration, Arc<Work>)>,
    pub(super) faults: Vec<(Duration, Fault)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AgentKind {
    /// Streams, takes subscriptions, and can find a task by its message, as on A2A 1.0.
    Modern,
    /// Streams, and can do neither, as on A2A 0.3.
    Legacy,
    /// Does not stream.
    Polled,
}

impl AgentKind {
    pub(super) const ALL: [AgentKind; 3] = [AgentKind::Modern, AgentKind::Legacy, AgentKind::Polled];

    pub(super) fn name(self) -> &'static str {
        match self {
            AgentKind::Modern => "modern",
            AgentKind::Legacy => "legacy",
            AgentKind::Polled => "polled",
        }
    }
}

/// One turn: how its caller behaves, and what its agent does.
#[derive(Debug)]
pub(super) struct Work {
    /// The text of its message, and its request id if it has one.
    pub(super) key: String,
    pub(super) agent: AgentKind,
    pub(super) verb: Verb,
    pub(super) timeout: Duration,
    /// It has a request id, and its caller comes back after a failure, or merely to be sure.
    pub(super) retries: bool,
    /// A second caller brings the same request id this much later.
    pub(super) twin: Option<Duration>,
    pub(super) leaves_after: Option<Duration>,
    pub(super) cancels_after: Option<Duration>,

    /// How long the agent takes to name its task.
    pub(super) naming: Duration,
    pub(super) tokens: usize,
    pub(super) gap: Duration,
    pub(super) children: Vec<Arc<Work>>,
    /// The agent goes on waiting for its children when its own task is canceled.
    pub(super) keeps_children: bool,
    pub(super) ending: Ending,
    /// Its call goes on past its question, which only people answer.
    pub(super) waits: bool,
    /// What people do with its question, each so long after it is asked.
    pub(super) people: Vec<(Duration, Deed)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Deed {
    Answer,
    Withdraw,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Delegate,
    Stream,
    /// Start detached work, and watch it to its end.
    Start,
}

#[derive(Debug)]
pub(super) enum Ending {
    Completes,
    Fails,
    /// The answer is this next turn.
    Asks(Arc<Work>),
    Never,
    /// Reading its stream makes the driver panic.
    Panics,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Kill {
        gateway: usize,
        away: Duration,
    },
    Redeploy {
        gateway: usize,
        away: Duration,
    },
    Freeze {
        gateway: usize,
        lasts: Duration,
    },
    CutFromStore {
        gateway: usize,
        lasts: Duration,
    },
    StoreDown(Duration),
    StoreFrozen(Duration),
    StoreFull(Duration),
    StoreFlaky(Duration),
    /// The writes of the last `loses` are lost. An embedded store loses its machine's power, and its gateway with it.
    Failover {
        loses: Duration,
        away: Duration,
    },
    StoreEmptied,
    Damage,
    AgentsCut(Duration),
    /// The open streams stay open and pass nothing more.
    StreamsSilenced,
    /// One replica of each agent cannot be reached.
    ReplicaCut {
        replica: usize,
        lasts: Duration,
    },
    /// One replica leaves the config, and goes on running.
    ReplicaUnlisted {
        replica: usize,
        lasts: Duration,
    },
}

impl Scenario {
    pub(super) fn of(seed: u64) -> Scenario {
        let dice = &mut Dice(seed);
        let count = 1 + dice.below(3);
        let lacks = |index| (index > 0 && dice.one_in(3)).then(|| dice.pick(&AgentKind::ALL));
        let gateways = (0..count).map(lacks).collect();
        let work: Vec<_> =
            (0..2 + dice.below(4)).map(|index| (dice.millis(0..BUSY), work(dice, format!("w{index}"), 0))).collect();
        let mut faults: Vec<(Duration, Fault)> = Vec::new();
        for _ in 0..dice.below(6) {
            // Faults often come on each other's heels.
            let after = faults.last().filter(|_| dice.one_in(2)).map(|(time, _)| *time + dice.millis(0..2000));
            // Otherwise they come while some work runs, and often just as it begins.
            let (began, spread) = (work[dice.below(work.len())].0, dice.pick(&[30, 1500, 6000, 6000]));
            faults.push((after.unwrap_or_else(|| began + dice.millis(0..spread)), fault(dice, count)));
        }
        let (is_shared, is_cramped, replicas) = (count > 1 || dice.one_in(2), dice.one_in(8), 1 + dice.below(REPLICAS));
        for _ in 0..dice.below(replicas) {
            let (after, replica) = (dice.millis(0..2 * BUSY), dice.below(replicas));
            faults.push((
                after,
                match dice.one_in(2) {
                    // A longer cut would have its tasks count as lost.
                    true => Fault::ReplicaCut { replica, lasts: dice.millis(10..4000) },
                    false => Fault::ReplicaUnlisted { replica, lasts: dice.millis(10..20_000) },
                },
            ));
        }
        Scenario { gateways, replicas, is_shared, is_cramped, work, faults }
    }
}

fn work(dice: &mut Dice, key: String, depth: usize) -> Arc<Work> {
    let (agent, verb) = (dice.pick(&AgentKind::ALL), dice.pick(&[Verb::Delegate, Verb::Stream, Verb::Start]));
    let ending = match dice.below(20) {
        0..4 => Ending::Never,
        4..7 if depth == 0 => Ending::Asks(work(dice, format!("{key}+"), 2)),
        7 => Ending::Fails,
        8 if dice.one_in(3) => Ending::Panics,
        _ => Ending::Completes,
    };
    let children = if depth < 2 && dice.one_in(3 + depth) { 1 + dice.below(3) } else { 0 };
    let retries = dice.one_in(2);
    let is_patient = !dice.one_in(if matches!(ending, Ending::Never) { 2 } else { 5 });
    let asks = matches!(ending, Ending::Asks(_));
    let deed = |dice: &mut Dice| {
        let spread = dice.pick(&[10, 3000]);
        (dice.millis(0..spread), if dice.one_in(3) { Deed::Withdraw } else { Deed::Answer })
    };
    let people = (0..if asks { dice.below(4) } else { 0 }).map(|_| deed(dice)).collect();
    let waits = asks && verb != Verb::Start && dice.one_in(2);
    Arc::new(Work {
        people,
        waits,
        timeout: if is_patient { Duration::from_secs(50 + 20 * depth as u64) } else { dice.millis(500..8000) },
        twin: (retries && dice.one_in(3)).then(|| dice.millis(0..4000)),
        leaves_after: (verb != Verb::Start && dice.one_in(6)).then(|| dice.millis(0..5000)),
        cancels_after: (verb != Verb::Delegate && !waits && dice.one_in(4)).then(|| dice.millis(0..6000)),
        naming: if dice.one_in(4) { dice.millis(0..2500) } else { dice.millis(1..10) },
        tokens: 1 + dice.below(12),
        gap: dice.millis(1..700),
        children: (0..children).map(|index| work(dice, format!("{key}/{index}"), depth + 1)).collect(),
        keeps_children: dice.one_in(2),
        key,
        agent,
        verb,
        retries,
        ending,
    })
}

fn fault(dice: &mut Dice, gateways: usize) -> Fault {
    let gateway = dice.below(gateways);
    let lasts = if dice.one_in(3) { dice.millis(5000..20_000) } else { dice.millis(10..4000) };
    match dice.below(18) {
        0..3 => Fault::Kill { gateway, away: lasts },
        3 => Fault::Redeploy { gateway, away: lasts },
        4 | 5 => Fault::Freeze { gateway, lasts },
        6 => Fault::CutFromStore { gateway, lasts },
        7 => Fault::StoreDown(lasts),
        8 => Fault::StoreFrozen(lasts),
        9 => Fault::StoreFull(lasts),
        10 => Fault::StoreFlaky(lasts),
        11 | 12 => Fault::Failover { loses: dice.millis(0..2000), away: lasts },
        13 if dice.one_in(2) => Fault::StoreEmptied,
        13 | 14 => Fault::Damage,
        15 | 16 => Fault::AgentsCut(lasts),
        _ => Fault::StreamsSilenced,
    }
}
