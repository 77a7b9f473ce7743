//! Erases from Valkey. Its snapshots and its append-only file are its operator's to rewrite.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use prost::Message;
use tokio::time::Instant;
use uuid::Uuid;

use super::scripts::{ERASE, REWRITE, TRANSIT};
use super::server::millis;
use super::staging::Staging;
use super::{NO_ARGS, Valkey};
use crate::backoff::Backoff;
use crate::error::{Reason, Result};
use crate::journal::{Erasing, Redaction, Store};

/// How often a rewrite begins again because another one came between.
const ATTEMPTS: usize = 32;
/// How long the large values that are in transit get to arrive, before they are removed.
const TRANSIT_PATIENCE: Duration = Duration::from_secs(5);

#[async_trait]
impl Erasing for Valkey {
    async fn erase(&self, id: &str) -> Result<bool> {
        let tombstone = match self.summary(id).await {
            Err(error) if error.reason() == Reason::JournalDamaged => None,
            summary => summary?.and_then(|summary| summary.after_erasure()),
        };
        let tombstone = tombstone.map(|tombstone| tombstone.encode_to_vec()).unwrap_or_default();
        self.server.run(&ERASE, (id, tombstone, millis(self.retention_age))).await
    }

    async fn redact(&self, id: &str, redaction: &mut Redaction) -> Result<()> {
        for _ in 0..ATTEMPTS {
            match self.rewrite(id, redaction).await {
                Ok(false) => {}
                Err(error) if matches!(error.reason(), Reason::UnknownDelegation | Reason::EventsNotKept) => {
                    return Ok(());
                }
                done => return done.map(drop),
            }
        }
        Err(self.server.error("has too many erasures under one delegation at once; try again"))
    }

    /// A reader or a writer of a large value has a copy of it under a key of its own, which may be of erased work.
    async fn scrub(&self) -> Result<()> {
        let (mut backoff, until) = (Backoff::up_to(TRANSIT_PATIENCE / 20), Instant::now() + TRANSIT_PATIENCE);
        let mut copies: Vec<String> = self.server.run(&TRANSIT, NO_ARGS).await?;
        while !copies.is_empty() {
            backoff.wait().await;
            let overdue = if Instant::now() < until { &[][..] } else { &copies[..copies.len().min(1024)] };
            let left: BTreeSet<String> = self.server.run(&TRANSIT, overdue).await?;
            copies.retain(|key| left.contains(key));
        }
        Ok(())
    }
}

impl Valkey {
    /// Returns false if it must be done again.
    async fn rewrite(&self, id: &str, redaction: &mut Redaction) -> Result<bool> {
        let draft = Uuid::new_v4().simple().to_string();
        let (revision, last): (String, u64) = self.server.run(&REWRITE, ("begin", id, &draft)).await?;
        let (mut after, mut pages, mut has_changed) = (0, 0_u64, false);
        while after < last {
            let events = self.page(id, after, None).await?.events;
            if events.is_empty() {
                // The server has forgotten them in a failover.
                return Ok(false);
            }
            let redacted = redaction.apply(events.clone())?;
            (after, has_changed) = (events.last(), has_changed || redacted.is_some());
            let mut staging = Staging::on(&self.server);
            let page = staging.put(redacted.unwrap_or(events).whole()).await?;
            self.server.run::<()>(&REWRITE, ("add", id, &draft, pages, after, &page[..])).await?;
            pages += 1;
        }
        let verb = if has_changed { "finish" } else { "drop" };
        self.server.run(&REWRITE, (verb, id, &draft, pages, after, revision)).await
    }
}
