//! The arguments of a command that acts on one delegation, and prints it.

use super::gateway;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The delegation's id, or a unique start of it
    pub(super) id: String,
    /// Print the delegation as JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) gateway: gateway::Args,
}
