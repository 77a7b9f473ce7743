//! Tests through the public doors of the built binary.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod access;
mod approvals;
mod bad_input;
mod bindings;
mod cases;
mod chat;
mod cli;
mod compression;
mod config;
mod connections;
mod console;
mod conventions;
mod credentials;
mod deploy;
mod discovery;
mod doors;
mod durability;
mod elicitation;
mod engine;
mod examples;
mod faults;
mod frameworks;
mod front_ends;
mod harness;
mod hops;
mod hosted;
mod http;
mod inbox_cli;
mod internal;
mod interop;
mod kept_headers;
mod library;
mod mcp;
#[cfg(target_os = "linux")]
mod memory;
mod nesting;
mod overload;
mod promises;
mod push;
mod questions;
mod records;
mod reload;
mod replay;
mod replicas;
mod secrets;
mod served;
mod slow_clients;
mod spend;
mod support;
mod telemetry;
mod tls;
mod tools;
mod upgrade;
mod webhooks;
