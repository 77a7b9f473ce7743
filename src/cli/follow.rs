//! Follows a delegation's events to their end, and turns that end into an exit code.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::time::{self, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::answer::deliver;
use super::artifacts;
use super::exit::{Exit, Failure};
use super::gateway::Gateway;
use super::output::{note, one_line, printable, shell_word};
use super::prompt::{Prompt, Reply};
use super::questions::{self, command_to_answer};
use super::view::{self, View};
use crate::engine::{Caller, Engine};
use crate::error::Error;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::event::Kind;
use crate::proto::{
    AnswerQuestionRequest, CancelDelegationRequest, Delegation, Event, GetDelegationRequest, Outcome, Question, State,
};

const FRAME: Duration = Duration::from_millis(80);
/// After Ctrl-C, how long the cancel and the last events may take.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
/// The most events that are taken between two looks at the signals and the screen.
const BATCH: usize = 256;

#[derive(Default, clap::Args)]
#[group(id = "show")]
pub(super) struct Args {
    /// Print every event as one line of JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Save the artifacts in this folder
    #[arg(short = 'o', long, value_name = "DIR")]
    save: Option<PathBuf>,
}

impl Args {
    /// Finds out before any work is done that its results would have nowhere to go.
    pub(super) fn prepare(&self) -> Result<(), Failure> {
        let Some(folder) = &self.save else { return Ok(()) };
        std::fs::create_dir_all(folder)
            .map_err(|error| Failure::usage(format!("cannot create {}: {error}", folder.display())))
    }
}

/// Who runs the delegation.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Engine(&'a Engine),
    Gateway(&'a Gateway),
}

impl Source<'_> {
    /// The turn that ended the call: the first, or with `has_waited` the one after the last answer.
    async fn last_turn(self, id: String, has_waited: bool) -> Result<Delegation, Failure> {
        let mut turn = self.get(id).await?;
        while let Some(next) = turn.next_turn().filter(|_| has_waited) {
            turn = self.get(next.to_owned()).await?;
        }
        Ok(turn)
    }

    async fn get(self, id: String) -> Result<Delegation, Failure> {
        match self {
            Source::Engine(engine) => Ok(engine.delegations().get(&Caller::default(), &id).await?),
            Source::Gateway(gateway) => gateway.call(Client::get_delegation, GetDelegationRequest { id }).await,
        }
    }

    async fn cancel(self, id: String) -> Result<Delegation, Failure> {
        match self {
            Source::Engine(engine) => Ok(engine.delegations().cancel(&Caller::default(), &id).await?),
            Source::Gateway(gateway) => gateway.call(Client::cancel_delegation, CancelDelegationRequest { id }).await,
        }
    }
}

/// What Ctrl-C does to the work.
pub(super) enum Interrupt {
    Cancels(CancellationToken),
    Leaves(CancellationToken),
}

/// Answers questions in place, while a call waits for that.
pub(super) struct Person<'a> {
    pub(super) prompt: &'a mut Prompt,
    pub(super) gateway: &'a Gateway,
}

/// How a delegation that was followed to its end came out.
pub(super) struct Ending {
    pub(super) id: String,
    pub(super) outcome: Outcome,
    /// As much of its question as the terminal does not show yet.
    pub(super) unseen: String,
}

struct Follower<'a> {
    view: Box<dyn View>,
    person: Option<Person<'a>>,
    id: String,
    outcome: Option<Outcome>,
    /// The call has gone on past a question, so `id` is that of a turn that has ended.
    has_waited: bool,
}

impl Follower<'_> {
    /// Shows events until there are no more. No event is lost if the future is dropped.
    async fn show(&mut self, events: &mut (impl Stream<Item = Result<Event, Failure>> + Unpin)) -> Result<(), Failure> {
        let mut frames = time::interval(FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let mut next = tokio::select! {
                event = events.next() => Some(event),
                _ = frames.tick() => None,
            };
            let mut taken = 0;
            while let Some(event) = next {
                let Some(event) = event.transpose()? else { return Ok(()) };
                self.view.event(&event).map_err(Failure::of_output)?;
                if let Some(outcome) = event.outcome() {
                    self.outcome = Some(outcome.clone());
                }
                self.id.clone_from(&event.delegation_id);
                if let Some(Kind::Question(question)) = &event.kind {
                    self.has_waited = true;
                    self.wait_at(question, true).await?;
                } else if let Some((id, person)) = event.question_id().zip(self.person.as_ref())
                    && let Some(question) = questions::find(person.gateway, id).await?
                {
                    self.wait_at(&question, false).await?;
                }
                taken += 1;
                next = if taken < BATCH { events.next().now_or_never() } else { None };
            }
            self.view.flush().map_err(Failure::of_output)?;
            tokio::task::yield_now().await;
        }
    }

    /// Shows a question for which the call waits, and takes its answer if there is someone to ask.
    async fn wait_at(&mut self, question: &Question, is_own: bool) -> Result<(), Failure> {
        self.view.pause().map_err(Failure::of_output)?;
        let words = if is_own { unseen(&question.question, self.view.seen()) } else { &question.question };
        tell(&one_line(&question.agent), question.state(), words);
        if let Some(Person { prompt, gateway }) = &mut self.person
            && let Some(Reply { text, decision }) = prompt.reply_to(question)?
        {
            let answer = AnswerQuestionRequest { id: question.id.clone(), text, decision, ..Default::default() };
            match deliver(gateway, answer).await {
                Ok(_) => return Ok(()),
                // Someone else may still answer, or has.
                Err(refusal) => _ = refusal.report(),
            }
        }
        note(format_args!("Waiting for: {}", command_to_answer(question)));
        Ok(())
    }
}

/// `id` is empty if only the events will tell it.
pub(super) async fn run<E: Into<Failure>>(
    events: impl Stream<Item = Result<Event, E>>,
    source: Source<'_>,
    id: String,
    args: &Args,
    interrupt: Interrupt,
) -> Result<Exit, Failure> {
    let Some(ending) = to_the_end(events, source, id, args, interrupt, None).await? else {
        return Ok(Exit::Interrupted);
    };
    let Some(question) = Question::ending(&ending.id, &ending.outcome) else { return verdict(&ending.outcome) };
    tell("The agent", question.state(), &ending.unseen);
    let then = if question.state() == State::AuthRequired { "To go on" } else { "To answer" };
    let ids = [("--task", &question.task_id), ("--context", &question.context_id)];
    let flags = ids.iter().filter(|(_, id)| !id.is_empty()).map(|(flag, id)| format!(" {flag} {}", shell_word(id)));
    let decide = if question.is_approval() { " and --approve or --deny" } else { "" };
    note(format_args!("{then}, delegate again with{}{decide}", flags.collect::<String>()));
    if let Source::Gateway(_) = source {
        note(format_args!("Or from the inbox: {}", command_to_answer(&question)));
    }
    Ok(Exit::Question)
}

/// Shows the events, and gives `None` if it was interrupted.
pub(super) async fn to_the_end<E: Into<Failure>>(
    events: impl Stream<Item = Result<Event, E>>,
    source: Source<'_>,
    id: String,
    args: &Args,
    interrupt: Interrupt,
    person: Option<Person<'_>>,
) -> Result<Option<Ending>, Failure> {
    let mut events = pin!(events.map(|event| event.map_err(Into::into)));
    let mut follower = Follower { view: view::for_stdout(args.json), person, id, outcome: None, has_waited: false };
    let (Interrupt::Cancels(stop) | Interrupt::Leaves(stop)) = &interrupt;
    let ended = stop.run_until_cancelled(follower.show(&mut events)).await;
    // With no id yet, or only that of an earlier turn, dropping the events is the only way to cancel, and it does.
    if ended.is_none() && matches!(interrupt, Interrupt::Cancels(_)) && !follower.id.is_empty() && !follower.has_waited
    {
        let both = futures_util::future::join(source.cancel(follower.id.clone()), follower.show(&mut events));
        let _ = time::timeout(CANCEL_TIMEOUT, both).await;
    }
    let Follower { mut view, id, outcome, has_waited, .. } = follower;
    let finished = view.finish().map_err(Failure::of_output);
    let Some(ended) = ended else { return Ok(None) };
    finished?;

    let outcome = match (outcome, &ended) {
        (Some(outcome), _) => Some(outcome),
        // The watch began after the outcome.
        (None, Ok(())) => source.get(id.clone()).await?.outcome,
        (None, Err(_)) => None,
    };
    let Some(outcome) = outcome else { return ended.and(Err(Failure::broken("the events ended with no outcome"))) };
    if outcome.skipped_events > 0 {
        let count = outcome.skipped_events;
        note(format_args!("warning: {count} of the agent's events could not be read, so the answer may have holes"));
    }
    match &args.save {
        // An outcome in an event leaves the bytes of files out.
        Some(folder) => artifacts::save(
            folder,
            &source.last_turn(id.clone(), has_waited).await?.outcome.unwrap_or_default().artifacts,
        )?,
        None if !args.json && !console::user_attended() => artifacts::mention(&outcome.artifacts),
        None => {}
    }
    ended?;
    Ok(Some(Ending { id, unseen: unseen(&outcome.question, view.seen()).to_owned(), outcome }))
}

/// What is left of a question after its first lines, if the text that has been seen ends with those.
fn unseen<'a>(question: &'a str, seen: &str) -> &'a str {
    let (question, seen) = (question.trim(), seen.trim_end());
    let mut ends = question.match_indices('\n').map(|(end, _)| end).chain([question.len()]).rev();
    let end = ends.find(|&end| seen.ends_with(question[..end].trim_end()));
    question[end.unwrap_or(0)..].trim_start()
}

/// Puts a question on standard error. Its `words` are empty if they have just been shown.
pub(super) fn tell(who: &str, state: State, words: &str) {
    let what = match (state, words) {
        (State::AuthRequired, "") => "waits for a sign-in.",
        (State::AuthRequired, _) => "waits for a sign-in: ",
        (_, "") => "waits for an answer.",
        _ => "asks: ",
    };
    note(format_args!("{}{}", console::style(format!("{who} {what}")).for_stderr().yellow().bold(), printable(words)));
}

/// The exit code for an outcome.
pub(super) fn verdict(outcome: &Outcome) -> Result<Exit, Failure> {
    if let Some(error) = Error::after(outcome) {
        return Err(error.into());
    }
    let why = |what: &str| match outcome.error.as_ref().filter(|error| !error.message.is_empty()) {
        Some(error) => format!("{what}: {}", error.message),
        None => what.to_owned(),
    };
    match outcome.state() {
        State::Completed => Ok(Exit::Success),
        State::Canceled => Err(Failure::new(Exit::Canceled, why("the work was canceled"))),
        State::Rejected => Err(Failure::new(Exit::Failed, why("the agent rejected the work"))),
        state if state.is_question() => Ok(Exit::Question),
        _ => Err(Failure::new(Exit::Failed, why("the agent failed"))),
    }
}
