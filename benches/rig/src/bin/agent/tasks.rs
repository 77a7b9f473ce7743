//! The agent's tasks. Only those that wait for an answer are kept, and only in this process, as the SDKs keep theirs.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use baton_bench::Result;
use baton_bench::script::Script;
use serde_json::{Value, json};

pub const ARTIFACT_ID: &str = "5b0d8f0e-3c1a-4e57-9a44-6d2f7c1e8b90";

static STARTED: AtomicU64 = AtomicU64::new(0);
static WAITING: Mutex<BTreeMap<String, Task>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Task {
    pub id: String,
    pub context_id: String,
    questions: u64,
}

impl Task {
    pub fn new(tokens: u64, context_id: Option<&str>) -> Task {
        // The id ends with the number of tokens, so that a completed task can be told again with nothing kept.
        let id =
            format!("{:08x}-7c3e-4d55-{:04x}-{tokens:012}", STARTED.fetch_add(1, Relaxed), std::process::id() as u16);
        Task { context_id: context_id.map_or_else(|| context_of(&id), str::to_owned), id, questions: 0 }
    }

    /// Makes the task wait, and gives the message that asks.
    pub fn ask(&mut self) -> Value {
        self.questions += 1;
        waiting_tasks().insert(self.id.clone(), self.clone());
        self.question()
    }

    fn question(&self) -> Value {
        let (id, text) = (format!("question-{}", self.questions), format!("Question {}?", self.questions));
        json!({"messageId": id, "role": "ROLE_AGENT", "parts": [{"text": text}]})
    }
}

pub fn started() -> u64 {
    STARTED.load(Relaxed)
}

pub fn waiting() -> usize {
    waiting_tasks().len()
}

/// Takes the task, if it waits.
pub fn stop_waiting(id: &str) -> Option<Task> {
    waiting_tasks().remove(id)
}

/// The task with this id: waiting, or else as it is once it has completed.
pub fn snapshot(id: &str) -> Result<Value> {
    if let Some(task) = waiting_tasks().get(id) {
        let status = json!({"state": "TASK_STATE_INPUT_REQUIRED", "message": task.question()});
        return Ok(json!({"id": id, "contextId": task.context_id, "status": status}));
    }
    let tokens = id.rsplit('-').next().unwrap_or_default().parse()?;
    let mut text = String::new();
    (0..tokens).for_each(|index| Script::default().write_token(index, &mut text));
    Ok(json!({
        "id": id,
        "contextId": context_of(id),
        "status": {"state": "TASK_STATE_COMPLETED"},
        "artifacts": [{"artifactId": ARTIFACT_ID, "parts": [{"text": text}]}],
    }))
}

fn waiting_tasks() -> MutexGuard<'static, BTreeMap<String, Task>> {
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn context_of(task_id: &str) -> String {
    task_id.replacen("-7c3e-", "-c0de-", 1)
}
