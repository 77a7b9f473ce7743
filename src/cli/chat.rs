//! `baton chat`: a conversation with one agent, with its questions and approvals in place.

use std::io::{self, IsTerminal};

use tokio_util::sync::CancellationToken;

use super::exit::{Exit, Failure};
use super::follow::{self, Ending, Interrupt, Person, Source};
use super::output::{note, one_line, shell_word};
use super::prompt::{Prompt, Reply, Typed};
use super::questions::command_to_answer;
use super::signals::Turns;
use super::{gateway, local, request};
use crate::engine::Origin;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::{DelegateRequest, GetAgentRequest, Question};

#[derive(clap::Args)]
pub(super) struct Args {
    /// An agent's name at the gateway, or an agent's URL, which needs no gateway
    #[arg(value_name = "AGENT_OR_URL")]
    agent: String,
    /// Go on with this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Neither read nor write the history of typed lines
    #[arg(long)]
    no_history: bool,
    /// Send a header to the agent's URL, or to the gateway; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    #[command(flatten)]
    terms: request::Terms,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let (headers, url) = (request::headers(&args.headers)?, local::url_in(&args.agent)?);
    let prompt = Prompt::open(!args.no_history)?;
    let each = DelegateRequest { context_id: args.context.unwrap_or_default(), ..args.terms.request() };
    if let Some(url) = url {
        return local::with_engine(url, &headers, async |engine, origin, agent| {
            let each = DelegateRequest { agent, ..each };
            Chat { source: Source::Engine(engine), origin, prompt, each }.run().await
        })
        .await;
    }
    let mut gateway = args.gateway.connect().await?;
    gateway.headers.extend(headers);
    // A wrong name or token is told before anything has been typed.
    gateway.agents().get_agent(gateway.request(GetAgentRequest { name: args.agent.clone() })).await?;
    let each = DelegateRequest { agent: args.agent, ..each };
    Chat { source: Source::Gateway(&gateway), origin: Origin::default(), prompt, each }.run().await
}

struct Chat<'a> {
    source: Source<'a>,
    /// For an engine inside the command.
    origin: Origin,
    prompt: Prompt,
    /// What every turn has: the agent, the conversation and the terms.
    each: DelegateRequest,
}

impl Chat<'_> {
    /// Piped lines end with the exit code of the last turn.
    async fn run(mut self) -> Result<Exit, Failure> {
        let (turns, is_typed) = (Turns::listen()?, io::stdin().is_terminal());
        if is_typed {
            note(format_args!("Talking with {}. /new starts afresh, and Ctrl-D ends.", one_line(&self.each.agent)));
        }
        let (mut exit, mut asked) = (Exit::Success, None);
        while let Some(request) = self.next_request(asked.take())? {
            let stop = turns.begin();
            let ending = self.turn(request, stop.clone()).await;
            stop.cancel();
            exit = match ending {
                Ok(Some(Ending { id, outcome, unseen })) => {
                    asked = Question::ending(&id, &outcome);
                    if asked.is_some() {
                        follow::tell("The agent", outcome.state(), &unseen);
                    }
                    if !outcome.context_id.is_empty() {
                        self.each.context_id.clone_from(&outcome.context_id);
                    }
                    follow::verdict(&outcome).unwrap_or_else(Failure::report)
                }
                Ok(None) => Exit::Interrupted,
                Err(failure) => failure.report(),
            };
            if turns.last.is_cancelled() || exit == Exit::PipeClosed || (exit == Exit::Interrupted && !is_typed) {
                return Ok(exit);
            }
        }
        if is_typed && !self.each.context_id.is_empty() {
            note(format_args!("To go on later, add --context {}", shell_word(&self.each.context_id)));
        }
        Ok(if is_typed { Exit::Success } else { exit })
    }

    /// The answer to what was `asked`, or else a new message. `None` ends the chat.
    fn next_request(&mut self, asked: Option<Question>) -> Result<Option<DelegateRequest>, Failure> {
        if let Some(question) = asked {
            if let Some(Reply { text, decision }) = self.prompt.reply_to(&question)? {
                return Ok(Some(DelegateRequest { text, decision, task_id: question.task_id, ..self.each.clone() }));
            }
            match self.source {
                Source::Gateway(_) => note(format_args!("It stays open for: {}", command_to_answer(&question))),
                Source::Engine(_) => note(format_args!("Its task {} still waits.", shell_word(&question.task_id))),
            }
        }
        loop {
            match self.prompt.message()? {
                Typed::Line(line) if line.trim() == "/new" => self.each.context_id.clear(),
                Typed::Line(line) if matches!(line.trim(), "/quit" | "/exit") => return Ok(None),
                Typed::Line(text) => return Ok(Some(DelegateRequest { text, ..self.each.clone() })),
                Typed::Interrupt => note("Ctrl-D ends the chat."),
                Typed::End => return Ok(None),
            }
        }
    }

    async fn turn(&mut self, request: DelegateRequest, stop: CancellationToken) -> Result<Option<Ending>, Failure> {
        let (source, show, interrupt) = (self.source, follow::Args::default(), Interrupt::Cancels(stop));
        match source {
            Source::Engine(engine) => {
                let events = engine.stream(self.origin.clone(), request).await?;
                follow::to_the_end(events, source, String::new(), &show, interrupt, None).await
            }
            Source::Gateway(gateway) => {
                let events = gateway.call(Client::stream_delegate, request).await?;
                let person = Person { prompt: &mut self.prompt, gateway };
                follow::to_the_end(events, source, String::new(), &show, interrupt, Some(person)).await
            }
        }
    }
}
