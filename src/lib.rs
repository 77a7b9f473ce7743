//! Baton hands work to AI agents that speak A2A, and streams back everything that they do: once, in order, inside one
//! OpenTelemetry trace.

#![allow(dead_code)]

mod a2a;
#[cfg(feature = "server")]
mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
mod delegation;
mod error;
mod journal;
pub mod proto;
mod sse;
mod telemetry;
mod timeline;

pub use error::{Error, Reason};
