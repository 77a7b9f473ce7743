//! The simulated people, who answer and withdraw questions in a race with each other and with the caller.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::host;
use super::scenario::{Deed, Work};
use super::world::World;
use crate::engine::{Caller, Origin};
use crate::proto::AnswerQuestionRequest;

/// Does one deed to the work's question, if that is asked in time.
pub(super) async fn act(world: Arc<World>, work: Arc<Work>, after: Duration, deed: Deed) -> Option<()> {
    let (_busy, give_up) = (world.busy(), host::elapsed() + Duration::from_secs(30));
    let asked = || {
        let agents = world.agents.lock();
        let has_asked = |task: &&super::agents::Task| {
            task.turns[0].work.key == work.key && (task.state.is_question() || task.turns.len() > 1)
        };
        agents.tasks.iter().find(has_asked).map(|task| task.turns[0].delegation_id.clone())
    };
    while asked().is_none() && host::elapsed() < give_up {
        sleep(Duration::from_millis(20)).await;
    }
    let id = asked()?;
    sleep(after).await;
    let ((_, process, engine), text, question) = (world.any_gateway()?, format!("{}+", work.key), id.clone());
    let done = process.spawn(async move {
        let answer = AnswerQuestionRequest { id: id.clone(), text, ..AnswerQuestionRequest::default() };
        match deed {
            Deed::Answer => engine.questions().answer(Origin::default(), answer).await.map(drop),
            Deed::Withdraw => engine.questions().withdraw(&Caller::default(), &id).await.map(drop),
        }
    });
    let done = done.await.ok()?;
    world.note(format_args!("{}: {deed:?} gives {:?}", work.key, done.as_ref().map_err(ToString::to_string)));
    if deed == Deed::Withdraw && done.is_ok() {
        world.agents.lock().withdrawn.push(question);
    }
    Some(())
}
