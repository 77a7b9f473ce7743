//! `baton erase`: removes a delegation, or all of a user's work, for good.

use super::exit::{Exit, Failure};
use super::gateway;
use super::output::{say, say_json};
use crate::proto::erasure_service_client::ErasureServiceClient;
use crate::proto::{EraseDelegationRequest, EraseUserRequest, Erasure};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["id", "user"]))]
pub(super) struct Args {
    /// The delegation's whole id
    id: Option<String>,
    /// Erase all of this end user's work instead
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let (mut client, mut all) =
        (ErasureServiceClient::new(gateway.channel.clone()), Erasure { delegations: 0, more: true });
    while all.more {
        let erased = match (args.id.clone(), args.user.clone().unwrap_or_default()) {
            (Some(id), _) => client.erase_delegation(gateway.request(EraseDelegationRequest { id })).await,
            (None, user) => client.erase_user(gateway.request(EraseUserRequest { user })).await,
        };
        let Erasure { delegations, more } = erased?.into_inner();
        all = Erasure { delegations: all.delegations.saturating_add(delegations), more };
    }
    match all.delegations {
        _ if args.json => say_json(&all),
        1 => say("Erased 1 delegation."),
        count => say(format_args!("Erased {count} delegations.")),
    }?;
    Ok(Exit::Success)
}
