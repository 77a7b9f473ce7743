//! The load generator: load PLAN
//!
//! It makes the calls that the JSON plan describes, fails on the first answer that is not exact, and prints a summary.

mod answer;
mod doors;
mod grpc;
mod sse;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use baton_bench::Result;
use baton_bench::script::{self, Script};
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::answer::Answer;
use crate::doors::Door;
use crate::grpc::Closing;

/// gRPC callers share connections, as services do.
const CONNECTIONS: usize = 4;

static NONCE: AtomicU64 = AtomicU64::new(0);
static OPEN: AtomicU64 = AtomicU64::new(0);
static MOST_OPEN: AtomicU64 = AtomicU64::new(0);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Plan {
    port: u16,
    /// With none, the calls are made over gRPC.
    door: Option<Door>,
    /// In place of the door's path on Baton.
    path: Option<String>,
    /// In place of `bench`.
    agent: Option<String>,
    /// A bearer token.
    key: Option<String>,
    script: Script,
    callers: u32,
    /// Each caller makes this many calls in a row, and goes on until `seconds` have passed.
    calls: u64,
    seconds: f64,
    /// The callers start evenly over this time.
    ramp_ms: u64,
    /// The least time from the start of a caller's call to the start of its next.
    every_ms: u64,
    detach: bool,

    // The rest are for gRPC alone.
    /// The agent first asks a question, whose answer is the script.
    question: Option<Closing>,
    /// The request's budget. A script that spends more must be stopped.
    budget_tokens: Option<u64>,
    /// The caller's own budget may run out.
    may_be_refused: bool,
    /// After the first token, stop reading for this long, and then leave.
    leave_after_ms: Option<u64>,
    /// Afterwards, page through all delegations, and expect at least one for each call.
    list: bool,
}

impl Plan {
    fn agent(&self) -> &str {
        self.agent.as_deref().unwrap_or("bench")
    }
}

enum Caller {
    Grpc(Box<grpc::Caller>),
    Sse(sse::Caller),
}

#[derive(Default)]
struct Tally {
    calls: u64,
    delays: Vec<u64>,
}

fn main() -> Result {
    let plan: Plan = serde_json::from_str(&std::env::args().nth(1).ok_or("usage: load PLAN")?)?;
    let plan: &Plan = Box::leak(Box::new(plan));
    // Loads that run side by side, or one after another, count from different numbers.
    NONCE.store((u64::from(std::process::id()) << 40) ^ script::now(), Relaxed);
    baton_bench::run(async {
        let mut shared = Vec::new();
        while plan.door.is_none() && shared.len() < CONNECTIONS {
            shared.push(grpc::Caller::connect(plan.port).await?);
        }
        let (start, mut callers) = (Instant::now(), JoinSet::new());
        for index in 0..plan.callers {
            let wait = Duration::from_millis(plan.ramp_ms) * index / plan.callers;
            callers.spawn(calls(plan, wait, shared.get(index as usize % CONNECTIONS).cloned()));
        }
        let mut all = Tally::default();
        while let Some(tally) = callers.join_next().await {
            let tally = tally??;
            all.calls += tally.calls;
            all.delays.extend(tally.delays);
        }
        let seconds = start.elapsed().as_secs_f64();
        if let Some(caller) = shared.first_mut().filter(|_| plan.list) {
            caller.expect_listed(all.calls).await?;
        }
        all.delays.sort_unstable();
        let delay =
            |percent: usize| all.delays.get(all.delays.len().saturating_sub(1) * percent / 100).map_or(0, |it| *it);
        let summary = json!({
            "calls": all.calls,
            "seconds": seconds,
            "most_open": MOST_OPEN.load(Relaxed),
            "delay_p50": delay(50),
            "delay_p99": delay(99),
            "delay_max": delay(100),
        });
        println!("{summary}");
        Ok(())
    })
}

async fn calls(plan: &Plan, wait: Duration, shared: Option<grpc::Caller>) -> Result<Tally> {
    let until = Instant::now() + Duration::from_secs_f64(plan.seconds);
    sleep(wait).await;
    let mut caller = match plan.door {
        Some(door) => Caller::Sse(sse::Caller::connect(door, plan.port).await?),
        None => Caller::Grpc(Box::new(shared.ok_or("there is no gRPC connection")?)),
    };
    let mut tally = Tally::default();
    while tally.calls < plan.calls || Instant::now() < until {
        let next = Instant::now() + Duration::from_millis(plan.every_ms);
        let script = Script { nonce: NONCE.fetch_add(1, Relaxed), ..plan.script };
        let mut answer = Answer::new(script, &mut tally.delays);
        match &mut caller {
            Caller::Grpc(caller) => caller.call(plan, &mut answer).await?,
            Caller::Sse(caller) => caller.call(plan, &mut answer).await?,
        }
        drop(answer);
        tally.calls += 1;
        if plan.every_ms > 0 {
            sleep_until(next.min(until)).await;
        }
    }
    Ok(tally)
}
