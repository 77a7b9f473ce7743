//! `baton watch`: replays a delegation, then follows it live.

use std::time::Duration;

use futures_util::stream;
use tokio::time::Instant;
use tonic::{Status, Streaming};
use tonic_types::StatusExt;

use super::exit::{Exit, Failure};
use super::follow::{self, Interrupt, Source};
use super::gateway::{self, Gateway};
use super::signals;
use crate::error::{Error, Reason};
use crate::proto::{Event, WatchDelegationRequest};

/// How long a gateway may be away, as it is for a restart, and how often it is tried meanwhile.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The delegation's id, or a unique start of it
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
    let watch = Watch { events: open(&gateway, &request).await?, gateway: &gateway, request, handoff_broke: false };
    let events = stream::try_unfold(watch, Watch::next);
    follow::run(events, Source::Gateway(&gateway), args.id, &args.show, Interrupt::Leaves(signals::stop()?)).await
}

/// A watch that goes on from its last event when it loses the gateway.
struct Watch<'a> {
    gateway: &'a Gateway,
    request: WatchDelegationRequest,
    events: Streaming<Event>,
    /// The stream will end with the delegation's own error, which may read like a lost gateway.
    handoff_broke: bool,
}

impl Watch<'_> {
    async fn next(mut self) -> Result<Option<(Event, Self)>, Status> {
        let mut next = self.events.message().await;
        let mut lost: Option<Instant> = None;
        while !self.handoff_broke
            && next.as_ref().is_err_and(is_away)
            && lost.get_or_insert_with(Instant::now).elapsed() < PATIENCE
        {
            tokio::time::sleep(PAUSE).await;
            next = match open(self.gateway, &self.request).await {
                Ok(events) => {
                    let opened = Instant::now();
                    self.events = events;
                    let next = self.events.message().await;
                    // A gateway that came back and stayed has its full time again.
                    lost = lost.filter(|_| opened.elapsed() < PAUSE);
                    next
                }
                Err(status) => Err(status),
            };
        }
        if let Ok(Some(event)) = &next {
            self.request.after_sequence = event.sequence;
            self.handoff_broke |= event.outcome().and_then(Error::after).is_some();
        }
        Ok(next?.map(|event| (event, self)))
    }
}

async fn open(gateway: &Gateway, request: &WatchDelegationRequest) -> Result<Streaming<Event>, Status> {
    Ok(gateway.delegations().watch_delegation(gateway.request(request.clone())).await?.into_inner())
}

/// A status with no reason comes from the connection, or from a proxy.
fn is_away(status: &Status) -> bool {
    status.get_details_error_info().is_none_or(|info| info.reason == Reason::ShuttingDown.name())
}
