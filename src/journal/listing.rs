//! What a listing filters by, and what it shows.

use super::{Filter, Record};
use crate::proto::{InputRequest, State, ToolCall};

const SUMMARY_TEXT_BYTES: usize = 1024;
const SUMMARY_APPROVALS: usize = 8;
const SUMMARY_APPROVAL_BYTES: usize = 256;

impl Record {
    /// What it can be filtered by, the most selective first.
    pub(super) fn labels(&self) -> [&str; 7] {
        let it = &self.delegation;
        let state = it.state().as_str_name();
        [&it.task_id, &self.served_task_id, &it.parent_id, &it.context_id, state, &it.agent, &self.caller]
    }

    pub(crate) fn into_summary(mut self) -> Record {
        self.unsent = None;
        self.earlier = None;
        self.served_message = None;
        self.child_offsets.clear();
        self.delegation.request.iter_mut().for_each(|request| request.parts = Vec::new());
        self.delegation.outcome.iter_mut().for_each(|outcome| outcome.artifacts = Vec::new());
        // A little more than is kept, since the cut may spoil a character.
        std::mem::take(&mut self.large).restore_start(&mut self, SUMMARY_TEXT_BYTES + 8);
        if let Some(request) = &mut self.delegation.request {
            cut(&mut request.text);
            request.decision.iter_mut().for_each(|decision| cut(&mut decision.reason));
            // JSON that is cut is no longer JSON.
            for json in [&mut request.metadata, &mut request.request_metadata] {
                if json.len() > SUMMARY_TEXT_BYTES {
                    *json = String::new();
                }
            }
        }
        if let Some(outcome) = &mut self.delegation.outcome {
            cut(&mut outcome.text);
            cut(&mut outcome.question);
            outcome.input_request.iter_mut().for_each(summarise);
            if let Some(error) = &mut outcome.error {
                cut(&mut error.message);
            }
        }
        self
    }
}

fn summarise(request: &mut InputRequest) {
    request.message = None;
    request.approvals.truncate(SUMMARY_APPROVALS);
    request.approvals.shrink_to_fit();
    for ToolCall { id, name, arguments } in &mut request.approvals {
        for field in [id, name, arguments].into_iter().filter(|field| field.len() > SUMMARY_APPROVAL_BYTES) {
            *field = String::new();
        }
    }
}

fn cut(text: &mut String) {
    text.truncate(text.floor_char_boundary(SUMMARY_TEXT_BYTES));
    text.shrink_to_fit();
}

impl Filter {
    /// The value that it asks for in each of [`Record::labels`].
    pub(super) fn labels(&self) -> [Option<&str>; 7] {
        fn set(text: &str) -> Option<&str> {
            (!text.is_empty()).then_some(text)
        }
        let state = (self.state != 0).then(|| State::try_from(self.state).map_or("?", |state| state.as_str_name()));
        [
            set(&self.task_id),
            set(&self.served_task_id),
            set(&self.parent_id),
            set(&self.context_id),
            state,
            set(&self.agent),
            self.caller.as_deref(),
        ]
    }

    /// The most records to return.
    pub(super) fn most(&self) -> usize {
        if self.limit == 0 { u32::MAX as usize } else { self.limit as usize }
    }
}
