//! Tickets: what a web page is given in place of a caller's key. Each opens one route for a short time.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Entry, Transaction};
use crate::runtime;

/// What every ticket begins with.
pub(crate) const TICKET_PREFIX: &str = "baton-ticket.";
const LIFETIME: Duration = Duration::from_secs(15 * 60);
const PATIENCE: Duration = Duration::from_secs(2);

/// What a ticket allows.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Grant {
    /// The one path that it opens.
    #[prost(string, tag = "1")]
    pub(crate) path: String,
    #[prost(string, tag = "2")]
    pub(crate) caller: String,
    /// If set, its holder has only this user's work.
    #[prost(string, tag = "3")]
    pub(crate) user: String,
}

/// The store has only their digests.
pub(crate) struct Tickets(pub(crate) Arc<Cluster>);

impl Tickets {
    /// A new ticket, and when it expires.
    pub(crate) async fn issue(&self, grant: &Grant) -> Result<(String, SystemTime)> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|_| Error::new(Reason::Internal, "the system gave no random bytes"))?;
        let ticket = format!("{TICKET_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(secret));
        let expires = runtime::micros() + runtime::in_micros(LIFETIME);
        let entry = Entry { key: key_of(&ticket), value: grant.encode_to_vec().into(), expires, is_listed: false };
        in_time(self.0.store_of_detached().commit(&Transaction { puts: vec![entry], ..Transaction::default() }))
            .await?;
        Ok((ticket, SystemTime::UNIX_EPOCH + Duration::from_micros(expires.unsigned_abs())))
    }

    /// `None` if the ticket has expired, or is none.
    pub(crate) async fn find(&self, ticket: &str) -> Result<Option<Grant>> {
        if !ticket.starts_with(TICKET_PREFIX) {
            return Ok(None);
        }
        let stored = in_time(self.0.store_of_detached().entry(&key_of(ticket))).await?;
        Ok(stored.and_then(|grant| Grant::decode(grant).ok()))
    }
}

fn key_of(ticket: &str) -> String {
    format!("ticket/{}", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, ticket.as_bytes())))
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Error::new(Reason::JournalUnavailable, "the journal's store, which has the tickets, does not answer");
    timeout(PATIENCE, call).await.map_err(late)?
}
