//! The events of one turn, shaped as the official SDKs shape them: one SSE event in each HTTP chunk, with UUID-sized ids.

use std::fmt::Write;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use baton_bench::script::{self, Fault, Script};
use bytes::Bytes;
use futures_util::{Stream, stream};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::tasks::{ARTIFACT_ID, Task};

/// Long enough for the events before a cut to be written.
const BEFORE_CUT: Duration = Duration::from_millis(10);

static OPEN: AtomicU64 = AtomicU64::new(0);

pub struct Turn {
    script: Script,
    task: Task,
    /// An event's start, up to its result.
    envelope: String,
    /// The task and context ids, as JSON members.
    ids: String,
    next: Step,
    due: Instant,
}

#[derive(Clone, Copy)]
enum Step {
    Task,
    Working,
    /// Three for each lane: its call, its text, its result.
    Lane(u64),
    Token(u64),
    Fault(Fault),
    Verdict,
    End,
}

impl Turn {
    pub fn new(request_id: &Value, task: Task, script: Script) -> Turn {
        OPEN.fetch_add(1, Relaxed);
        let ids = format!(r#""taskId":"{}","contextId":"{}""#, task.id, task.context_id);
        let envelope = format!(r#"data: {{"jsonrpc":"2.0","id":{request_id},"result":"#);
        Turn { script, task, envelope, ids, next: Step::Task, due: Instant::now() }
    }

    /// How many are being streamed.
    pub fn open() -> u64 {
        OPEN.load(Relaxed)
    }

    pub fn into_frames(self) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
        stream::unfold(self, |mut turn| async {
            let event = turn.next_event().await?;
            Some((event.map(|event| Frame::data(event.into())), turn))
        })
    }

    async fn next_event(&mut self) -> Option<io::Result<String>> {
        let (step, Script { tokens, lanes, gap_ms, fault, spends, asks, .. }) = (self.next, self.script);
        self.next = match (step, fault) {
            (Step::Task, _) => Step::Working,
            (Step::Working, _) if lanes > 0 => Step::Lane(0),
            (Step::Lane(index), _) if index + 1 < 3 * lanes => Step::Lane(index + 1),
            (Step::Working | Step::Lane(_), _) if tokens == 0 => Step::Verdict,
            (Step::Working | Step::Lane(_), _) => Step::Token(0),
            (Step::Token(index), Some(fault)) if index + 1 == tokens / 2 => Step::Fault(fault),
            (Step::Token(index), _) if index + 1 < tokens => Step::Token(index + 1),
            (Step::Token(_), _) => Step::Verdict,
            (Step::Fault(Fault::Garbage), _) => Step::Token(tokens / 2),
            (Step::Fault(_) | Step::Verdict | Step::End, _) => Step::End,
        };
        let result = match step {
            Step::Task => {
                let status = json!({"state": "TASK_STATE_SUBMITTED"});
                json!({"task": {"id": self.task.id, "contextId": self.task.context_id, "status": status}}).to_string()
            }
            Step::Working if spends > 0 => {
                let (status, usage) = (json!({"state": "TASK_STATE_WORKING"}), json!({"input_tokens": spends}));
                format!(r#"{{"statusUpdate":{{{},"status":{status},"metadata":{{"usage":{usage}}}}}}}"#, self.ids)
            }
            Step::Working => self.status("WORKING", ""),
            Step::Lane(index) => self.lane(index),
            Step::Token(index) => {
                if gap_ms > 0 {
                    self.due += Duration::from_millis(gap_ms);
                    sleep_until(self.due).await;
                }
                return Some(Ok(self.token(index)));
            }
            Step::Fault(Fault::Cut) => {
                sleep(BEFORE_CUT).await;
                return Some(Err(io::ErrorKind::ConnectionAborted.into()));
            }
            Step::Fault(Fault::Error) => r#"null,"error":{"code":-32603,"message":"Internal error"}"#.to_owned(),
            Step::Fault(Fault::Garbage) => "<html>".to_owned(),
            Step::Verdict if asks => {
                let question = self.task.ask();
                self.status("INPUT_REQUIRED", &format!(r#","message":{question}"#))
            }
            Step::Verdict => self.status("COMPLETED", ""),
            Step::End => return None,
        };
        Some(Ok(format!("{}{result}}}\n\n", self.envelope)))
    }

    fn token(&self, index: u64) -> String {
        let mut event = String::with_capacity(384 + self.script.padding);
        event.extend([&self.envelope, r#"{"artifactUpdate":{"#, &self.ids]);
        event.extend([r#","artifact":{"artifactId":""#, ARTIFACT_ID, r#"","parts":[{"text":""#]);
        self.script.write_token(index, &mut event);
        if self.script.stamped {
            let _ = write!(event, "@{}", script::now());
        }
        event.extend([r#""}]}"#, if index > 0 { r#","append":true"# } else { "" }, "}}}\n\n"]);
        event
    }

    fn lane(&self, index: u64) -> String {
        let call = format!("call-{}", index / 3);
        let (part, metadata) = match index % 3 {
            0 => (json!({"data": {"type": "tool_use", "id": call, "name": "Task", "input": {}}}), json!({})),
            1 => (json!({"text": "Working on it."}), json!({"parent_tool_use_id": call})),
            _ => (json!({"data": {"type": "tool_result", "tool_use_id": call, "content": "Done."}}), json!({})),
        };
        let id = format!("message-{index}");
        let message = json!({"messageId": id, "role": "ROLE_AGENT", "parts": [part], "metadata": metadata});
        self.status("WORKING", &format!(r#","message":{message}"#))
    }

    fn status(&self, state: &str, more: &str) -> String {
        let status = format!(r#"{{"state":"TASK_STATE_{state}","timestamp":"2026-01-05T09:30:02.114530Z"{more}}}"#);
        format!(r#"{{"statusUpdate":{{{},"status":{status}}}}}"#, self.ids)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
