//! Speaking A2A to agents: cards, and one module for each dialect and binding. No rule about what events mean lives
//! here.

mod binding;
mod card;
pub(super) mod channel;
pub(super) mod client;
pub(crate) mod extension;
mod failure;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod hosted;
mod metered;
mod profile;
pub(crate) mod proto;
mod quote;
mod remote;
pub(crate) mod wire;

pub(super) use remote::Remote;
