//! Tests through the public doors of the built binary.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bad_input;
mod cases;
mod cli;
mod config;
mod conventions;
mod doors;
mod durability;
mod engine;
mod faults;
mod examples;
mod bindings;
mod config;
mod credentials;
mod discovery;
mod harness;
mod http;
mod interop;
mod library;
mod mcp;
mod nesting;
mod reload;
mod replicas;
mod support;
mod telemetry;
mod tools;
