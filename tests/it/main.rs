//! Tests through the public doors of the built binary.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod config;
mod durability;
mod harness;
mod replicas;
mod reload;
mod support;
mod telemetry;
