//! Tests through the public doors of the built binary.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod harness;
mod support;
