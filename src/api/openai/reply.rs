//! A turn as an assistant's message: in chunks, or whole.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use axum::response::Response;
use futures_util::stream;
use serde::Serialize;
use serde_json::{Value, json};

use super::failure::Failure;
use super::reasoning::Reasoning;
use crate::api::chat::{Ending, Prose, Shown, Voice, What, Window};
use crate::api::event_stream;
use crate::api::http::message;
use crate::conversation::ChatTurn;
use crate::engine::Engine;
use crate::error::{Error, Reason};
use crate::payload::{Payload, Slot};
use crate::{runtime, sse};

/// The most reasoning that a reply which is not streamed holds.
const MOST_REASONING: usize = 1 << 20;
const HOW_TO_APPROVE: &str = "\n\nAnswer yes or no.";

/// One step of the assistant's message.
enum Delta {
    Role,
    Content(String),
    Reasoning(String),
    Stop(Box<Stop>),
    Failed(Box<Failure>),
}

struct Stop {
    usage: Value,
    /// Where the turn is to be found in Baton's own API.
    baton: Value,
}

impl Payload for Delta {
    fn visit(&mut self, visit: &mut impl FnMut(Slot<'_>)) {
        if let Delta::Content(text) | Delta::Reasoning(text) = self {
            visit(Slot::Text(text));
        }
    }
}

pub(super) struct Reply {
    window: Window,
    turn: ChatTurn,
    head: Head,
    reasoning: Reasoning,
    has_content: bool,
    ready: VecDeque<Delta>,
}

/// What every chunk repeats.
#[derive(Clone, Serialize)]
struct Head {
    id: String,
    object: &'static str,
    created: i64,
    model: String,
}

impl Reply {
    pub(super) fn new(window: Window, turn: ChatTurn, model: String) -> Box<Reply> {
        let id = format!("chatcmpl-{}", window.delegation_id());
        let head = Head { id, object: "chat.completion", created: runtime::seconds(), model };
        let ready = [Delta::Role].into();
        Box::new(Reply { window, turn, head, reasoning: Reasoning::default(), has_content: false, ready })
    }

    pub(super) async fn whole(mut self: Box<Self>, engine: &Engine) -> Result<Response, Failure> {
        let (mut content, mut reasoning_content) = (String::new(), String::new());
        let ending = loop {
            match self.next().await {
                Some(Delta::Content(text)) if content.is_empty() => content = text,
                Some(Delta::Content(text)) => content += &text,
                Some(Delta::Reasoning(text)) => {
                    reasoning_content += &text[..text.floor_char_boundary(MOST_REASONING - reasoning_content.len())];
                }
                Some(Delta::Role) => {}
                Some(Delta::Stop(stop)) => break Ok(stop),
                Some(Delta::Failed(failure)) => break Err(*failure),
                None => break Err(Failure::after_sending(Error::new(Reason::Internal, "the reply has no end"))),
            }
        };
        self.turn.note_answered();
        let Stop { usage, baton } = *ending?;
        let said = Said { role: "assistant", content, reasoning_content, refusal: () };
        let choices = [Choice { index: 0, message: said, logprobs: (), finish_reason: "stop" }];
        message(engine, Completion { head: self.head.clone(), choices, usage, baton })
            .map_err(|refusal| Failure::after_sending(refusal.error))
    }

    pub(super) async fn stream(
        mut self: Box<Self>,
        engine: &Engine,
        includes_usage: bool,
    ) -> Result<Response, Failure> {
        if self.window.breaks_at_once().await {
            return self.whole(engine).await;
        }
        self.turn.note_answered();
        let mut start = json!(Head { object: "chat.completion.chunk", ..self.head.clone() }).to_string();
        start.pop();
        let chunks = Chunks { start: format!("data: {start},\"choices\":["), includes_usage };
        let deltas = stream::unfold(self, |mut reply| async move { Some((reply.next().await?, reply)) });
        Ok(event_stream::respond(engine.memory(), Box::pin(deltas), move |out, delta| chunks.write(out, delta)))
    }

    async fn next(&mut self) -> Option<Delta> {
        while self.ready.is_empty() {
            let shown = self.window.next().await?;
            self.take(shown);
        }
        self.ready.pop_front()
    }

    fn take(&mut self, shown: Shown) {
        match shown.what {
            What::Prose(Prose { voice: Voice::Answer, text, is_apart, .. }) if shown.lane.is_empty() => {
                if is_apart && self.has_content {
                    self.say("\n\n".into());
                }
                self.say(text);
            }
            What::End(ending) => self.end(*ending),
            What::Broke { error, is_unsent: true } => {
                self.turn.note_unsent(&error);
                self.close(Delta::Failed(Box::new(error.into())));
            }
            What::Broke { error, .. } => self.close(Delta::Failed(Box::new(Failure::after_sending(error)))),
            _ => {
                let text = self.reasoning.add(shown);
                self.ready.extend((!text.is_empty()).then_some(Delta::Reasoning(text)));
            }
        }
    }

    fn say(&mut self, text: String) {
        self.has_content = true;
        self.turn.note_said(&text);
        self.ready.push_back(Delta::Content(text));
    }

    fn end(&mut self, Ending { outcome, tokens }: Ending) {
        let id = self.window.delegation_id().to_owned();
        if let Some(failure) = Failure::of_verdict(&outcome, &id) {
            return self.close(Delta::Failed(Box::new(failure)));
        }
        if outcome.is_approval() {
            self.say(HOW_TO_APPROVE.into());
        }
        self.turn.note_end(&id, &outcome);
        let (read, written) = tokens.unwrap_or_default();
        let usage = json!({"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written});
        let baton = json!({
            "delegation_id": id,
            "state": outcome.state(),
            "task_id": outcome.task_id,
            "context_id": outcome.context_id,
        });
        self.close(Delta::Stop(Box::new(Stop { usage, baton })));
    }

    fn close(&mut self, last: Delta) {
        let rest = self.reasoning.finish();
        self.ready.extend((!rest.is_empty()).then_some(Delta::Reasoning(rest)).into_iter().chain([last]));
    }
}

/// Writes chunks by hand, so that a token costs only the escaping of its text.
struct Chunks {
    /// Each chunk up to its first choice.
    start: String,
    includes_usage: bool,
}

impl Chunks {
    fn write(&self, out: &mut Vec<u8>, delta: Delta) -> ControlFlow<()> {
        let (field, text) = match delta {
            Delta::Role => (r#""role":"assistant","content":"#, String::new()),
            Delta::Content(text) => (r#""content":"#, text),
            Delta::Reasoning(text) => (r#""reasoning_content":"#, text),
            Delta::Failed(failure) => {
                // Writing JSON values and strings to a vector cannot fail.
                _ = sse::write_json(out, None, "", &failure.body());
                return ControlFlow::Break(());
            }
            Delta::Stop(stop) => {
                let (start, Stop { usage, baton }) = (&self.start, *stop);
                let choice = r#"{"index":0,"delta":{},"finish_reason":"stop"}"#;
                out.extend(format!("{start}{choice}],\"baton\":{baton}}}\n\n").bytes());
                if self.includes_usage {
                    out.extend(format!("{start}],\"usage\":{usage}}}\n\n").bytes());
                }
                out.extend(b"data: [DONE]\n\n");
                return ControlFlow::Break(());
            }
        };
        [self.start.as_str(), r#"{"index":0,"delta":{"#, field].iter().for_each(|piece| out.extend(piece.as_bytes()));
        _ = serde_json::to_writer(&mut *out, &text);
        out.extend(b"},\"finish_reason\":null}]}\n\n");
        ControlFlow::Continue(())
    }
}

#[derive(Serialize)]
struct Completion {
    #[serde(flatten)]
    head: Head,
    choices: [Choice; 1],
    usage: Value,
    baton: Value,
}

#[derive(Serialize)]
struct Choice {
    index: u8,
    message: Said,
    logprobs: (),
    finish_reason: &'static str,
}

#[derive(Serialize)]
struct Said {
    role: &'static str,
    content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    refusal: (),
}

impl Payload for Completion {
    fn visit(&mut self, visit: &mut impl FnMut(Slot<'_>)) {
        let [Choice { message, .. }] = &mut self.choices;
        visit(Slot::Text(&mut message.content));
        visit(Slot::Text(&mut message.reasoning_content));
    }
}
