//! Baton hands work to AI agents that speak A2A, and streams back everything that they do: once, in order, inside one
//! OpenTelemetry trace.
//!
//! This crate is the `baton` gateway, and two ways to use Baton from Rust.
//!
//! # Agents as tools, in your own process
//!
//! [`SubAgentToolBuilder`] makes an agent a tool. A [`ToolRegistry`] holds such tools beside your own, and runs a
//! model's calls with no gateway.
//!
//! ```no_run
//! use baton::{SubAgentToolBuilder, ToolCall, ToolFormat, ToolRegistry};
//! use serde_json::json;
//!
//! # async fn supervise() -> Result<(), baton::Error> {
//! let mut registry = ToolRegistry::new();
//! registry.register(SubAgentToolBuilder::new("planner", "http://planner:3000", "plan_trip").build()?)?;
//!
//! // Give these to the model...
//! let definitions: Vec<_> = registry.tools().await.iter().map(|tool| ToolFormat::Anthropic.define(tool)).collect();
//! // ...and run the call that it makes.
//! let output = registry.call(ToolCall::new("plan_trip", json!({"request": "A weekend in Oslo"}))).await?;
//! println!("{}", output.text());
//! # Ok(())
//! # }
//! ```
//!
//! # A client of a running gateway
//!
//! [`proto`] has the messages and the generated gRPC clients.
//!
//! ```no_run
//! use baton::proto::DelegateRequest;
//! use baton::proto::delegation_service_client::DelegationServiceClient;
//!
//! # async fn ask() -> Result<(), Box<dyn std::error::Error>> {
//! let mut gateway = DelegationServiceClient::connect("http://127.0.0.1:7410").await?;
//! let request = DelegateRequest { agent: "planner".into(), text: "A weekend in Oslo".into(), ..Default::default() };
//! let mut events = gateway.stream_delegate(request).await?.into_inner();
//! while let Some(event) = events.message().await? {
//!     println!("{:?}", event.activities);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! Neither way needs any feature, so depend on the crate with `default-features = false`. The default, `cli`, builds
//! the binary, with `server` (its listeners) and `sqlite` and `valkey` (its stores).

// Modules offer the doors and stores more than the library alone takes.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod admission;
mod agents;
#[cfg(feature = "server")]
mod api;
mod backoff;
mod caller;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cluster;
mod config;
mod conversation;
mod delegation;
#[cfg(feature = "server")]
mod discovery;
mod engine;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod journal;
mod ledger;
mod locks;
mod memory;
mod net;
mod outbox;
mod paging;
mod payload;
pub mod proto;
mod runtime;
mod seal;
mod shutdown;
#[cfg(test)]
mod simulation;
mod spend;
mod sse;
mod telemetry;
mod timeline;
mod tools;

pub use config::{DelegationMode, MessageFormat, ResultFormat};
pub use error::{Error, Reason};
pub use tools::{
    SubAgentAdapter, SubAgentContext, SubAgentRequest, SubAgentToolBuilder, ToolCall, ToolFormat, ToolOutput,
    ToolRegistry, ToolSpec,
};
