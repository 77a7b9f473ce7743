//! Keeps a delegation's record and its router in step: where the conversation was, and where it is now.

use tokio::time::timeout;

use super::{Driver, OPTIONAL_FETCH};
use crate::conversation::Whereabouts;
use crate::delegation::Stop;
use crate::journal::Filter;

impl Driver {
    /// Has a later turn go where its conversation began.
    pub(super) async fn find_conversation(&mut self) -> Result<(), Stop> {
        let (launcher, agent, record) = (self.launcher(), self.link.agent.clone(), self.scope.recorder.record());
        let turn = Filter {
            agent: agent.name.clone(),
            task_id: self.link.task_to_continue().to_owned(),
            context_id: self.link.context_to_continue().to_owned(),
            before: Some(record.position()),
            ..Filter::default()
        };
        let found = self.scope.during(launcher.conversations.whereabouts(&agent, turn)).await?.map_err(Stop::Broken)?;
        let Some(Whereabouts { route, task_id }) = found else { return Ok(()) };
        let is_hidden = route.is_behind_balancer() || agent.is_behind_balancer();
        self.link.router.follow(route);
        if is_hidden && !task_id.is_empty() && self.link.task_to_continue().is_empty() {
            // If no process knows the last task any more, any will do.
            let _ = self.scope.during(timeout(OPTIONAL_FETCH, self.link.get(&task_id))).await?;
        }
        Ok(())
    }

    /// Has the next write keep where the delegation runs, if that has changed.
    pub(super) fn note_route(&mut self) {
        if let Some((endpoint, route)) = self.link.router.take_move() {
            self.scope.recorder.set_route(endpoint, route);
            self.scope.must_note_context |= self.link.is_sent();
        }
    }
}
