//! `baton watch`: replays a delegation, then follows it live.

use super::exit::{Exit, Failure};
use super::follow::{self, Interrupt, Source};
use super::{gateway, signals};
use crate::proto::WatchDelegationRequest;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The delegation's id
    id: String,
    /// Start after the event with this sequence
    #[arg(long, value_name = "SEQUENCE", default_value_t = 0)]
    after: u64,
    #[command(flatten)]
    show: follow::Args,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    args.show.prepare()?;
    let gateway = args.gateway.connect().await?;
    let request = WatchDelegationRequest { id: args.id.clone(), after_sequence: args.after };
    let events = gateway.call(Client::watch_delegation, request).await?;
    follow::run(events, Source::Gateway(&gateway), args.id, &args.show, Interrupt::Leaves(signals::stop()?)).await
}
