//! Listing tasks.

use prost::Message as _;

use super::super::fault::{Kind, Result, require};
use super::super::view::status_at;
use super::{Tasks, check_history_length};
use crate::agents::a2a::proto::ListTasksRequest;
use crate::conversation::{TaskFilter, TaskPage};
use crate::memory::Purpose;
use crate::proto::{State, Task};

/// A page takes no further task once it is this large.
const PAGE_BYTES: usize = 4 << 20;

/// One page of tasks.
pub(crate) struct Listing {
    pub(crate) tasks: Vec<Task>,
    pub(crate) next_page_token: String,
    pub(crate) page_size: i32,
    pub(crate) total_size: i32,
}

impl Tasks {
    pub(crate) async fn list(&self, request: ListTasksRequest) -> Result<Listing> {
        let page_size = request.page_size.unwrap_or(50);
        require((1..=100).contains(&page_size), "pageSize must be from 1 to 100")?;
        check_history_length(request.history_length)?;
        let state =
            State::try_from(request.status).map_err(|_| Kind::InvalidParams.because("status is not a task state"))?;
        let filter = TaskFilter {
            context_id: &request.context_id,
            state,
            updated_since: request.status_timestamp_after,
            page_size: page_size as usize,
            page_token: &request.page_token,
        };
        let TaskPage { tasks: page, mut next_page_token, total } =
            self.engine().tasks().stored().list(&self.caller, &self.agent, filter).await?;

        let mut tasks = Vec::with_capacity(page.len());
        let held = self.engine().memory().claim();
        for (place, served) in page.iter().enumerate() {
            let replay = self.reader().replay(served, request.include_artifacts()).await?;
            let mut task = replay.fold.into_task(request.history_length);
            if !request.include_artifacts() {
                task.artifacts = Vec::new();
            }
            // The status that it was filtered and sorted by, even if it has moved on since.
            let message =
                task.status.filter(|status| status.state() == served.state()).and_then(|status| status.message);
            task.status = Some(status_at(served.state(), message, Some(served.update_time())));
            held.set(Purpose::Reply, held.held() + task.encoded_len());
            tasks.push(task);
            if held.held() >= PAGE_BYTES && place + 1 < page.len() {
                next_page_token = served.page_token();
                break;
            }
        }
        Ok(Listing { tasks, next_page_token, page_size, total_size: total as i32 })
    }
}
