//! Tests through the public doors of the built binary.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod config;
mod harness;
mod reload;
mod support;
mod telemetry;
