//! The load generator: load PLAN
//!
//! It makes the calls that the JSON plan describes, fails on the first answer that is not exact, and prints a summary.

mod answer;
mod grpc;
mod sse;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use baton_bench::Result;
use baton_bench::script::Script;
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::answer::Answer;

/// gRPC callers share connections, as services do.
const CONNECTIONS: usize = 4;

static OPEN: AtomicU64 = AtomicU64::new(0);
static MOST_OPEN: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Plan {
    port: u16,
    /// Speak A2A over SSE, and not `baton.v1`.
    sse: bool,
    script: Script,
    callers: u32,
    /// Each caller makes this many calls in a row, and goes on until `seconds` have passed.
    calls: u64,
    seconds: f64,
    /// The callers start evenly over this time.
    ramp_ms: u64,
    /// The pause after each call.
    pause_ms: u64,
    detach: bool,
    /// After the first token, stop reading for this long, and then leave.
    leave_after_ms: Option<u64>,
    /// Afterwards, page through all delegations, and expect at least one for each call.
    list: bool,
}

enum Caller {
    Grpc(grpc::Caller),
    Sse(sse::Caller),
}

#[derive(Default)]
struct Tally {
    calls: u64,
    delays: Vec<u64>,
}

fn main() -> Result {
    let plan: Plan = serde_json::from_str(&std::env::args().nth(1).ok_or("usage: load PLAN")?)?;
    baton_bench::run(async {
        let mut shared = Vec::new();
        while !plan.sse && shared.len() < CONNECTIONS {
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

async fn calls(plan: Plan, wait: Duration, shared: Option<grpc::Caller>) -> Result<Tally> {
    sleep(wait).await;
    let mut caller = match shared {
        Some(caller) => Caller::Grpc(caller),
        None => Caller::Sse(sse::Caller::connect(plan.port).await?),
    };
    let (text, until) = (serde_json::to_string(&plan.script)?, Instant::now() + Duration::from_secs_f64(plan.seconds));
    let mut tally = Tally::default();
    while tally.calls < plan.calls || Instant::now() < until {
        let mut answer = Answer::new(plan.script, &mut tally.delays);
        match &mut caller {
            Caller::Grpc(caller) => caller.call(&plan, &text, &mut answer).await?,
            Caller::Sse(caller) => caller.call(&text, &mut answer).await?,
        }
        drop(answer);
        tally.calls += 1;
        if plan.pause_ms > 0 {
            sleep(Duration::from_millis(plan.pause_ms)).await;
        }
    }
    Ok(tally)
}
