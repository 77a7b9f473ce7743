//! Moves a large value to and from the server in pieces. The client library would hold it whole, three times over.
//!
//! Scripts still store and read each value whole, so what is stored is the same for every size.

use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use super::scripts::STAGE;
use super::server::Server;
use crate::error::{Error, Reason, Result};
use crate::journal::durable::{LargeBatch, Loaded, PIECE, UNCLAIMED};
use crate::payload::Rope;

/// The large values of one call. They are removed when it is dropped, even if the call was abandoned.
pub(super) struct Staging<'a> {
    server: &'a Arc<Server>,
    names: Vec<String>,
}

impl<'a> Staging<'a> {
    pub(super) fn on(server: &'a Arc<Server>) -> Staging<'a> {
        Staging { server, names: Vec::new() }
    }

    /// A name that no other call has.
    fn new_name(&mut self) -> String {
        let name = Uuid::new_v4().simple().to_string();
        self.names.push(name.clone());
        name
    }

    /// Where a script may stage a value for [`fetch`], if it has room for a large one.
    pub(super) fn name_for(&mut self, room: usize) -> String {
        if room > UNCLAIMED { self.new_name() } else { String::new() }
    }

    /// The argument from which `unstaged` in staging.lua makes `value`.
    pub(super) async fn put(&mut self, mut value: Rope) -> Result<Bytes> {
        if value.len() <= UNCLAIMED {
            return Ok(value.into_bytes());
        }
        let (name, size) = (self.new_name(), value.len());
        while !value.is_empty() {
            let (at, piece) = (size - value.len(), value.split_to(PIECE).into_bytes());
            self.server.run::<()>(&STAGE, ("put", &name, at, &piece[..])).await?;
        }
        Ok(format!("\0{name} {size}").into())
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        for name in self.names.drain(..) {
            let server = self.server.clone();
            // If this fails, the value expires.
            crate::runtime::spawn(async move { _ = server.run::<()>(&STAGE, ("drop", name)).await });
        }
    }
}

/// The size of the value, if `reply` from `staged` in staging.lua is not the value itself.
pub(super) fn size_in(reply: &[u8]) -> Option<usize> {
    str::from_utf8(reply.strip_prefix(&[0])?).ok()?.parse().ok()
}

/// The value behind a reply from `staged` in staging.lua, which was given `room` and `name`.
pub(super) async fn fetch(server: &Server, reply: Vec<u8>, room: usize, name: &str) -> Result<Loaded<Rope>> {
    let Some(size) = size_in(&reply) else { return Ok(Loaded::Whole(Bytes::from(reply).into())) };
    if size > room {
        return Ok(Loaded::Needs(size));
    }
    let mut value = Rope::default();
    while value.len() < size {
        value.push(piece(server, name, value.len()).await?.into());
    }
    Ok(Loaded::Whole(value))
}

/// The same for a batch of events.
pub(super) async fn fetch_events(server: &Server, reply: Vec<u8>, room: usize, name: &str) -> Result<Loaded<Rope>> {
    let Some(size) = size_in(&reply) else { return Ok(Loaded::Whole(Bytes::from(reply).into())) };
    let mut batch = LargeBatch::new(size, room);
    while let Some(at) = batch.next_piece() {
        batch.push(&piece(server, name, at).await?);
    }
    Ok(batch.finish())
}

async fn piece(server: &Server, name: &str, at: usize) -> Result<Vec<u8>> {
    let piece: Vec<u8> = server.run(&STAGE, ("get", name, at, PIECE)).await?;
    if piece.is_empty() {
        return Err(Error::new(Reason::JournalUnavailable, "a large value expired on its way out of Valkey"));
    }
    Ok(piece)
}
