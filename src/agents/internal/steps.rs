//! An internal agent's steps, as the A2A events that mean the same. No I/O.

use std::collections::HashSet;

use uuid::Uuid;

use crate::agents::a2a::extension;
use crate::proto::run_response::Kind;
use crate::proto::{
    Artifact, ArtifactUpdate, Message, Part, Role, RunResponse, State, StatusUpdate, Task, TaskStatus, Update, Usage,
};
use crate::timeline::approval_request;

/// One turn's translation.
#[derive(Default)]
pub(super) struct Steps {
    task_id: String,
    context_id: String,
    /// Keeps the artifact ids of a task's turns apart.
    answer_id: String,
    /// The lanes whose answer has begun.
    answering: HashSet<String>,
    has_artifacts: bool,
    usage: Option<Usage>,
    ended: bool,
}

impl Steps {
    pub(super) fn answering(message: &Message) -> Steps {
        let answer_id = format!("answer-{:08x}", Uuid::new_v4().as_fields().0);
        Steps {
            task_id: message.task_id.clone(),
            context_id: message.context_id.clone(),
            answer_id,
            ..Steps::default()
        }
    }

    pub(super) fn opening(&self) -> Update {
        let status = Some(TaskStatus { state: State::Working.into(), ..TaskStatus::default() });
        Update::Task(Box::new(Task {
            id: self.task_id.clone(),
            context_id: self.context_id.clone(),
            status,
            ..Task::default()
        }))
    }

    /// Tokens are reported as they come, so that a budget can stop the turn and a cancel loses none.
    pub(super) fn take(&mut self, step: RunResponse) -> [Option<Update>; 2] {
        let news = step.usage.filter(|usage| self.usage != Some(*usage));
        self.usage = news.or(self.usage);
        let updates = self.read(step);
        let Some(usage) = news.filter(|_| !self.ended) else { return updates };
        let mut report = self.status("", State::Working, Vec::new());
        if let Update::Status(report) = &mut report {
            report.metadata = extension::usage_so_far(usage);
        }
        match updates {
            [first, None] => [first, Some(report)],
            // A sub-agent's reply has filled both places, so the tokens wait for the next report.
            updates => updates,
        }
    }

    /// A kind of step from a later version of the contract gives nothing.
    fn read(&mut self, step: RunResponse) -> [Option<Update>; 2] {
        let RunResponse { kind: Some(kind), append, more, lane_id: lane, .. } = step else { return [None, None] };
        let (state, part) = match kind {
            Kind::Text(text) => return [Some(self.text(&lane, text)), None],
            Kind::Artifact(mut artifact) => {
                if artifact.artifact_id.is_empty() {
                    artifact.artifact_id = Uuid::new_v4().to_string();
                }
                return [Some(self.artifact(&lane, artifact, append, !more)), None];
            }
            Kind::Reply(text) => {
                let reply = match self.has_artifacts || !lane.is_empty() {
                    true => self.text(&lane, text),
                    false => Update::Message(Box::new(message(vec![Part::text(text)]))),
                };
                return [Some(reply), Some(self.status(&lane, State::Completed, Vec::new()))];
            }
            Kind::ApprovalRequest(request) => {
                let words = Some(request.question).filter(|words| !words.is_empty()).map(Part::text);
                let parts = words.into_iter().chain([approval_request(&request.approvals)]).collect();
                return [Some(self.status(&lane, State::InputRequired, parts)), None];
            }
            Kind::Status(text) => (State::Working, Part::text(text)),
            Kind::Thinking(text) => (State::Working, extension::thinking(&text)),
            Kind::ToolCall(call) => (State::Working, extension::tool_call(&call)),
            Kind::ToolResult(result) => (State::Working, extension::tool_result(&result)),
            Kind::Question(text) => (State::InputRequired, Part::text(text)),
            Kind::AuthRequest(text) => (State::AuthRequired, Part::text(text)),
            Kind::Failure(text) => (State::Failed, Part::text(text)),
            Kind::Rejection(text) => (State::Rejected, Part::text(text)),
        };
        [Some(self.status(&lane, state, vec![part])), None]
    }

    /// The call has returned, which completes a turn that has not ended otherwise.
    pub(super) fn end(&mut self) -> Option<Update> {
        (!self.ended).then(|| self.status("", State::Completed, Vec::new()))
    }

    fn text(&mut self, lane: &str, text: String) -> Update {
        let append = self.answering.contains(lane) || !self.answering.insert(lane.to_owned());
        let artifact_id = [&self.answer_id, lane].concat();
        self.artifact(
            lane,
            Artifact { artifact_id, parts: vec![Part::text(text)], ..Artifact::default() },
            append,
            false,
        )
    }

    fn artifact(&mut self, lane: &str, artifact: Artifact, append: bool, last_chunk: bool) -> Update {
        self.has_artifacts |= lane.is_empty();
        Update::Artifact(Box::new(ArtifactUpdate {
            task_id: self.task_id.clone(),
            context_id: self.context_id.clone(),
            artifact: Some(artifact),
            append,
            last_chunk,
            metadata: extension::metadata(lane),
        }))
    }

    fn status(&mut self, lane: &str, state: State, parts: Vec<Part>) -> Update {
        let ends = lane.is_empty() && state.is_settled();
        self.ended |= ends;
        Update::Status(Box::new(StatusUpdate {
            task_id: self.task_id.clone(),
            context_id: self.context_id.clone(),
            status: Some(TaskStatus {
                state: state.into(),
                message: (!parts.is_empty()).then(|| message(parts)),
                timestamp: None,
            }),
            metadata: self.usage.filter(|_| ends).map_or_else(|| extension::metadata(lane), extension::usage),
            r#final: false,
        }))
    }
}

fn message(parts: Vec<Part>) -> Message {
    Message { message_id: Uuid::new_v4().to_string(), role: Role::Agent.into(), parts, ..Message::default() }
}
