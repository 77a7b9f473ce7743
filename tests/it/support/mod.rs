//! What the tests are made of: the gateway, agents real and scripted, and the servers around them.
//!
//! Everything listens on a free loopback port, and stops when it is dropped. `docs/testing.md` has an example.

#![allow(dead_code, unused_imports)]

mod authority;
mod chat;
mod collector;
mod dice;
mod doors;
mod events;
mod gateway;
mod installed;
mod internal;
mod nginx;
mod peer;
mod process;
mod proxy;
mod reply;
mod scripted;
mod valkey;
mod wait;
pub(crate) mod wire;

pub(crate) use self::authority::Authority;
pub(crate) use self::chat::ChatClient;
pub(crate) use self::collector::{Collector, Export, Span};
pub(crate) use self::dice::Dice;
pub(crate) use self::doors::{EventStream, Sent, fetch, json_lines, mcp_client, tool_call};
pub(crate) use self::events::{Live, Transcript, error_info};
pub(crate) use self::gateway::{Gateway, Launch, ask, baton};
pub(crate) use self::installed::{Python, installed, node, python, repository};
pub(crate) use self::internal::{Internal, Run, serve_internal};
pub(crate) use self::nginx::Nginx;
pub(crate) use self::peer::{Peer, Sdk, Stats, tokens};
pub(crate) use self::process::{Finished, Process, command, run};
pub(crate) use self::proxy::{ClosedPort, Proxy};
pub(crate) use self::reply::Reply;
pub(crate) use self::scripted::{Call, Received, Script, ScriptedAgent};
pub(crate) use self::valkey::Valkey;
pub(crate) use self::wait::{Gate, PATIENCE, eventually, until, within};
pub(crate) use self::wire::Dialect;
