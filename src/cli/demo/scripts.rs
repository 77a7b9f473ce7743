//! The demo's agents. They look into one made-up incident, whatever they are asked.

use futures_util::future::BoxFuture;
use serde_json::json;

use super::scene::Scene;
use crate::agents::a2a::wire::Dialect;
use crate::proto::{Part, ToolCall};
use crate::timeline::approval_request;

/// What the first agent is asked when the demo starts.
pub(super) const OPENING: &str = "Why is checkout slow this morning?";

/// What `oncall` is asked, in a demo that stays.
pub(super) const MITIGATION: &str = "Keep checkout up until the rollback is done.";

/// How a turn ends: done, with a question, or failed.
type Ending = Result<Option<Part>, String>;

pub(super) struct Script {
    pub(super) name: &'static str,
    pub(super) dialect: Dialect,
    pub(super) about: &'static str,
    pub(super) skill: &'static str,
    pub(super) example: &'static str,
    /// How many tokens it claims to have read in a turn.
    pub(super) input_tokens: u32,
    pub(super) play: for<'a> fn(&'a Scene) -> BoxFuture<'a, Ending>,
}

pub(super) static ALL: [Script; 8] = [
    Script {
        name: "supervisor",
        dialect: Dialect::V1_0,
        about: "Looks into an incident by delegating to the others.",
        skill: "Investigate an incident",
        example: OPENING,
        input_tokens: 9400,
        play: |scene| Box::pin(supervisor(scene)),
    },
    Script {
        name: "metrics",
        dialect: Dialect::V1_0,
        about: "Reads latency and saturation.",
        skill: "Query metrics",
        example: "When did checkout's latency change?",
        input_tokens: 3100,
        play: |scene| Box::pin(metrics(scene)),
    },
    Script {
        name: "logs",
        dialect: Dialect::V0_3,
        about: "Searches logs and traces.",
        skill: "Search logs",
        example: "What do slow checkout requests have in common?",
        input_tokens: 12800,
        play: |scene| Box::pin(logs(scene)),
    },
    Script {
        name: "deploys",
        dialect: Dialect::V0_3,
        about: "Knows what was released, and when.",
        skill: "Review releases",
        example: "What was released this morning?",
        input_tokens: 4300,
        play: |scene| Box::pin(deploys(scene)),
    },
    Script {
        name: "postmortem",
        dialect: Dialect::V1_0,
        about: "Drafts a postmortem, and takes its time.",
        skill: "Draft a postmortem",
        example: "Draft a postmortem for the checkout slowdown.",
        input_tokens: 7600,
        play: |scene| Box::pin(postmortem(scene)),
    },
    Script {
        name: "rollback",
        dialect: Dialect::V0_3,
        about: "Asks a question before it rolls a release back.",
        skill: "Roll back a release",
        example: "Roll back checkout",
        input_tokens: 1500,
        play: |scene| Box::pin(rollback(scene)),
    },
    Script {
        name: "oncall",
        dialect: Dialect::V1_0,
        about: "Mitigates an incident through a sub-agent that needs approval.",
        skill: "Mitigate an incident",
        example: MITIGATION,
        input_tokens: 5200,
        play: |scene| Box::pin(oncall(scene)),
    },
    Script {
        name: "database",
        dialect: Dialect::V1_0,
        about: "Resizes a connection pool, once a person has approved.",
        skill: "Resize a pool",
        example: "Give checkout more connections.",
        input_tokens: 2100,
        play: |scene| Box::pin(database(scene)),
    },
];

const LATENCY: &str = "\
time,p50_ms,p99_ms,pool_in_use
09:00,62,180,11
09:10,64,185,12
09:20,710,2400,50
09:30,730,2410,50
";

async fn supervisor(scene: &Scene) -> Ending {
    scene.think("Three places to look, and none depends on another. I will ask in parallel.").await;
    let ask = async |delay, agent, text| {
        scene.pause(delay).await;
        scene.delegate(agent, text).await
    };
    let (metrics, logs, deploys) = tokio::try_join!(
        ask(0, "metrics", "When did checkout's latency change?"),
        ask(150, "logs", "What do slow checkout requests have in common?"),
        ask(300, "deploys", "What was released this morning?"),
    )?;
    scene.delegate_in_background("postmortem", "Draft a postmortem for the checkout slowdown.").await?;
    let answer = format!(
        "## Release v2.14.0 slowed checkout down\n\n\
         - **Metrics:** {metrics}\n- **Logs:** {logs}\n- **Deploys:** {deploys}\n\n\
         Roll back to `v2.13.2`. A postmortem is being drafted in the background."
    );
    scene.answer(&answer).await;
    scene.attach("latency.csv", "text/csv", LATENCY).await;
    Ok(None)
}

async fn metrics(scene: &Scene) -> Ending {
    scene.think("Find when it began, then see what ran out at that moment.").await;
    let latency = json!({ "before_ms": 180, "after_ms": 2400, "changed_at": "09:14" });
    scene.tool("query_range", json!({ "metric": "checkout_p99" }), 700, Ok(latency)).await;
    scene
        .tool("query_range", json!({ "metric": "db_pool_in_use" }), 550, Ok(json!({ "in_use": 50, "size": 50 })))
        .await;
    scene.answer("p99 rose from 180 ms to 2.4 s at 09:14; the pool is full.").await;
    Ok(None)
}

async fn logs(scene: &Scene) -> Ending {
    scene.think("Slow requests should have something in common.").await;
    scene.tool("search_logs", json!({ "since": "7d" }), 600, Err("too many results; narrow the range")).await;
    scene.think("Too wide. The last hour will do.").await;
    let found = json!({ "matches": 1284, "top_query": "SELECT * FROM prices WHERE sku = $1" });
    scene.tool("search_logs", json!({ "since": "1h", "slower_than": "1s" }), 900, Ok(found)).await;
    scene.answer("Each slow request makes one `prices` query per cart item.").await;
    Ok(None)
}

async fn deploys(scene: &Scene) -> Ending {
    scene.think("Check what changed before the slowdown.").await;
    let releases = json!([{ "version": "v2.14.0", "at": "09:12" }, { "version": "v2.13.2", "at": "yesterday" }]);
    scene.tool("list_releases", json!({ "service": "checkout" }), 450, Ok(releases)).await;
    let diff = json!({ "removed": "prices.batch_get(skus)", "added": "prices.get(sku)" });
    scene.tool("diff", json!({ "from": "v2.13.2", "to": "v2.14.0" }), 650, Ok(diff)).await;
    scene.answer("`v2.14.0` went out at 09:12, and dropped the batched lookup.").await;
    Ok(None)
}

async fn postmortem(scene: &Scene) -> Ending {
    scene.think("Nobody is waiting for this, so there is time to get the order of events right.").await;
    scene.tool("build_timeline", json!({ "from": "09:00", "to": "09:30" }), 3500, Ok(json!({ "events": 14 }))).await;
    scene.tool("save_draft", json!({ "title": "Checkout slowdown" }), 2000, Ok(json!({ "id": "PM-231" }))).await;
    scene.answer("Draft **PM-231** is ready, with a timeline and three follow-ups.").await;
    Ok(None)
}

async fn rollback(scene: &Scene) -> Ending {
    let Some(reply) = scene.reply() else {
        let regions = json!({ "eu-west": "v2.14.0", "us-east": "v2.14.0" });
        scene.tool("list_regions", json!({ "service": "checkout" }), 400, Ok(regions)).await;
        return Ok(Some(Part::text("Which region should go back to v2.13.2: eu-west or us-east?")));
    };
    let Some(region) = ["eu-west", "us-east"].into_iter().find(|region| reply.to_lowercase().contains(region)) else {
        return Ok(Some(Part::text("I am scripted, and only know eu-west and us-east. Which of them?")));
    };
    scene.tool("roll_back", json!({ "region": region, "to": "v2.13.2" }), 1200, Ok(json!({ "pods": 12 }))).await;
    scene.answer(&format!("Checkout in **{region}** is back on `v2.13.2`. (Scripted: nothing was changed.)")).await;
    Ok(None)
}

/// It has no code for the approval: that rises to the inbox while its call waits.
async fn oncall(scene: &Scene) -> Ending {
    scene.think("The pool is full. More connections would buy time.").await;
    let report = scene.delegate("database", "Give checkout more connections.").await?;
    scene.answer(&format!("**Database:** {report}")).await;
    Ok(None)
}

async fn database(scene: &Scene) -> Ending {
    let (tool, arguments) = ("resize_pool", json!({ "service": "checkout", "from": 50, "to": 120 }));
    match scene.decision() {
        None => {
            scene.tool("pool_status", json!({ "service": "checkout" }), 400, Ok(json!({ "in_use": 50 }))).await;
            let call = ToolCall { id: "resize".into(), name: tool.into(), arguments: arguments.to_string() };
            return Ok(Some(approval_request(&[call])));
        }
        Some(decision) if decision.approve => {
            scene.tool(tool, arguments, 900, Ok(json!({ "size": 120 }))).await;
            scene.answer("The pool now has 120 connections. (Scripted: nothing was changed.)").await;
        }
        Some(_) => scene.answer("That was denied, so the pool keeps its 50 connections.").await,
    }
    Ok(None)
}
