//! `baton delegate`: hands work to an agent, through a gateway or through an engine of its own.

use super::exit::{Exit, Failure};
use super::follow::{self, Interrupt, Source};
use super::output::{note, one_line, say, say_json, shell_word};
use super::{gateway, local, request, signals};

use crate::proto::DelegateRequest;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;

#[derive(clap::Args)]
pub(super) struct Args {
    /// An agent's name at the gateway, or an agent's URL, which needs no gateway
    #[arg(value_name = "AGENT_OR_URL")]
    agent: String,
    #[command(flatten)]
    request: request::Args,
    /// Send a header to the agent's URL, or to the gateway; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Print the delegation's id and return; the gateway goes on with the work
    #[arg(long, conflicts_with = "save")]
    detach: bool,

    #[command(flatten)]
    show: follow::Args,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let headers = request::headers(&args.headers)?;
    let url = local::url_in(&args.agent)?;
    if url.is_some() && args.detach {
        return Err(Failure::usage("--detach needs a gateway to go on with the work: name an agent, not a URL"));
    }
    let request = args.request.read()?;
    if url.is_some() && request.wait_for_answer.is_some() {
        return Err(Failure::usage("--wait-for-answer needs a gateway's inbox: name an agent, not a URL"));
    }
    args.show.prepare()?;
    if let Some(url) = url {
        let interrupt = Interrupt::Cancels(signals::stop()?);
        return local::with_engine(url, &headers, async |engine, origin, agent| {
            let events = engine.stream(origin, DelegateRequest { agent, ..request }).await?;
            follow::run(events, Source::Engine(engine), String::new(), &args.show, interrupt).await
        })
        .await;
    }

    let request = DelegateRequest { agent: args.agent, ..request };
    let mut gateway = args.gateway.connect().await?;
    gateway.headers.extend(headers);
    if args.detach {
        let delegation = gateway.call(Client::start_delegation, request).await?;
        if args.show.json {
            say_json(&delegation)?;
        } else {
            say(one_line(&delegation.id))?;
            if console::user_attended() {
                note(format_args!("Follow it with: baton watch {}", shell_word(&delegation.id)));
            }
        }
        return Ok(Exit::Success);
    }
    let events = gateway.call(Client::stream_delegate, request).await?;
    let interrupt = Interrupt::Cancels(signals::stop()?);
    follow::run(events, Source::Gateway(&gateway), String::new(), &args.show, interrupt).await
}
