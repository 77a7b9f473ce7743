//! The door for AG-UI 1.0 front ends. A thread is a context, a run is a turn, and an interrupt is a question.

mod calls;
pub(super) mod input;
mod run;

use std::ops::ControlFlow;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use futures_util::{Stream, StreamExt, stream};
use percent_encoding::percent_decode_str;

use self::calls::Calls;
use self::input::{Input, Resume, Status};
use self::run::Run;
use super::chat::{self, Ending, Manner, Shown, What, Window};
use super::event_stream;
use super::http::Refusal;
use crate::conversation::{ThreadTurn, Transcript};
use crate::engine::{Caller, Engine, Origin};
use crate::error::{Error, Reason, Result, quoted};
use crate::proto::{self, DelegateRequest, Outcome};

pub(super) const PATH: &str = "/ag-ui/";

pub(super) fn routes(engine: &Engine) -> Router {
    Router::new().route(&format!("{PATH}{{agent}}"), post(run)).with_state(engine.clone())
}

async fn run(State(engine): State<Engine>, request: Request) -> Result<Response, Refusal> {
    let agent = request.uri().path().strip_prefix(PATH).unwrap_or_default();
    let agent = percent_decode_str(agent).decode_utf8_lossy().into_owned();
    let (origin, input) = chat::read(&engine, request, input::parse).await?;
    let Input { thread_id, run_id, transcript, resume, calls, metadata } = input;
    let resumes = resume.is_some();
    let mut turn = engine.chats().thread(&origin.caller, &agent, &thread_id, &transcript, resumes).await?;
    let calls = Calls::new(calls, turn.bookmark.question_id().is_some());
    let request = DelegateRequest { agent, metadata, ..DelegateRequest::default() };
    let what = match begin(&engine, origin, request, &mut turn, transcript, resume).await {
        Ok(Some(window)) => {
            let run = Run::new(thread_id, run_id, window.delegation_id(), calls);
            return Ok(respond(&engine, run, follow(window, turn)));
        }
        Ok(None) => {
            let outcome = Outcome { state: proto::State::Canceled.into(), ..Outcome::default() };
            What::End(Box::new(Ending { outcome, tokens: None }))
        }
        // The protocol wants a resume that cannot be taken to end as a run.
        Err(error)
            if resumes
                && matches!(error.reason(), Reason::InvalidRequest | Reason::QuestionClosed | Reason::TaskNotFound) =>
        {
            What::Broke { error, is_unsent: true }
        }
        Err(error) => return Err(error.into()),
    };
    Ok(respond(&engine, Run::new(thread_id, run_id, "", calls), stream::iter([Shown { lane: String::new(), what }])))
}

/// Starts the turn. There is none if the input only cancels an interrupt.
async fn begin(
    engine: &Engine,
    origin: Origin,
    mut request: DelegateRequest,
    turn: &mut ThreadTurn,
    transcript: Transcript,
    resume: Option<Resume>,
) -> Result<Option<Window>> {
    let is_open = |resume: &Resume| turn.bookmark.question_id() == Some(resume.interrupt_id.as_str());
    let is_open = resume.as_ref().is_some_and(is_open);
    match resume {
        Some(resume) if resume.status == Status::Resolved && is_open => {
            resume.answer(&turn.bookmark, transcript, &mut request)?
        }
        Some(Resume { status: Status::Resolved, interrupt_id, .. }) => {
            let message =
                format!("the interrupt {} is not open on this thread; nothing was sent", quoted(&interrupt_id));
            return Err(Error::new(Reason::QuestionClosed, message));
        }
        cancelled => {
            // Cancelling one that is closed already succeeds, since a client cannot go on until it has.
            if let Some(Resume { interrupt_id, .. }) = cancelled.filter(|_| is_open) {
                Box::pin(withdraw(engine, &origin.caller, &interrupt_id)).await?;
                turn.note_question_closed();
                turn.bookmark.forget_question();
            }
            if !transcript.has_news() {
                return Ok(None);
            } else if turn.is_known {
                turn.bookmark.continue_with(transcript, &mut request);
            } else {
                turn.bookmark.address(&mut request);
                transcript.write(&mut request, true);
            }
        }
    }
    turn.note_question_closed();
    let window = Window::open(engine, origin, request, Manner::LiveWithBackground).await;
    window.map(Some).inspect_err(|error| turn.note_unsent(error))
}

async fn withdraw(engine: &Engine, caller: &Caller, id: &str) -> Result<()> {
    match engine.questions().withdraw(caller, id).await {
        Err(error) if !matches!(error.reason(), Reason::QuestionClosed | Reason::UnknownDelegation) => Err(error),
        _ => Ok(()),
    }
}

/// What the window shows. The thread is told of the end before the client is.
fn follow(window: Window, turn: ThreadTurn) -> impl Stream<Item = Shown> + Send + Unpin {
    Box::pin(stream::unfold(Box::new((window, Some(turn))), |mut state| async move {
        let (window, turn) = &mut *state;
        let shown = window.next().await?;
        match &shown.what {
            What::End(ending) => turn.take()?.note_end(window.delegation_id(), &ending.outcome),
            What::Broke { error, is_unsent: true } => turn.take()?.note_unsent(error),
            _ => {}
        }
        Some((shown, state))
    }))
}

fn respond(engine: &Engine, mut run: Run, shown: impl Stream<Item = Shown> + Send + Unpin + 'static) -> Response {
    event_stream::respond(engine.memory(), stream::iter([None]).chain(shown.map(Some)), move |out, shown| match shown {
        Some(shown) => run.take(out, shown),
        None => {
            run.start(out);
            ControlFlow::Continue(())
        }
    })
}
