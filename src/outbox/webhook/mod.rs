//! The outbox's webhooks of delegations, signed as Standard Webhooks.
//!
//! A job only names its news. Each attempt reads the content from the journal, so nothing that was erased is sent.

mod payload;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Semaphore;

use super::{Attempt, Handler, Vault};
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Job, JobKind, Record};
use crate::{net, runtime};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How many requests one host may keep waiting, so that a slow one holds up no other.
const REQUESTS_TO_A_HOST: usize = 16;

/// What a webhook is told. This is a stored format: never reuse or renumber a tag.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct News {
    /// The question that has opened. Empty for the end.
    #[prost(string, tag = "1")]
    pub(crate) question_id: String,
    /// The sequence that the question's event follows. Unset if the question is the delegation's outcome.
    #[prost(uint64, optional, tag = "2")]
    pub(crate) after_sequence: Option<u64>,
    /// When it happened, in microseconds since 1970.
    #[prost(int64, tag = "3")]
    time: i64,
}

impl News {
    pub(crate) fn of_end() -> News {
        News { time: runtime::micros(), ..News::default() }
    }

    pub(crate) fn of_question(id: &str, after_sequence: Option<u64>) -> News {
        News { question_id: id.to_owned(), after_sequence, ..News::of_end() }
    }

    /// The job that tells a delegation's webhook, if it has one. Its id is the same whoever makes it, and however often.
    pub(crate) fn job(self, record: &Record) -> Option<Job> {
        (!record.webhook.is_empty()).then(|| Job {
            id: format!("news/{}/{}/{}", record.id(), record.message_id, self.question_id),
            delegation_id: record.id().to_owned(),
            agent: record.delegation.agent.clone(),
            kind: JobKind::News.into(),
            created: self.time,
            due: self.time,
            body: self.encode_to_vec().into(),
        })
    }
}

pub(super) struct WebhookSender {
    cluster: Arc<Cluster>,
    vault: Arc<Vault>,
    client: OnceLock<Result<net::Client>>,
    /// The hosts that have a request under way.
    hosts: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

impl WebhookSender {
    pub(super) fn new(cluster: Arc<Cluster>, vault: Arc<Vault>) -> WebhookSender {
        WebhookSender { cluster, vault, client: OnceLock::new(), hosts: Mutex::default() }
    }

    async fn send(&self, job: &Job) -> Result<Attempt> {
        let damaged = |_| Error::new(Reason::JournalDamaged, "the stored job is damaged");
        let news = News::decode(job.body.clone()).map_err(damaged)?;
        let gone = || Error::new(Reason::UnknownDelegation, "the journal no longer keeps the delegation");
        let (summary, place) = self.cluster.find_summary(&job.delegation_id).await?.ok_or_else(gone)?;
        let (url, key) =
            (self.vault.open_webhook(&summary.caller, &summary.webhook)?, self.vault.signing_key(&summary.caller)?);
        let host = url.origin().ascii_serialization();
        let failed =
            |why: &dyn std::fmt::Display| Error::new(Reason::Internal, format!("the webhook at {host}: {why}"));
        let requests = {
            let mut hosts = self.hosts.lock();
            hosts.retain(|_, requests| Arc::strong_count(requests) > 1);
            hosts.entry(host.clone()).or_insert_with(|| Arc::new(Semaphore::new(REQUESTS_TO_A_HOST))).clone()
        };
        let _slot = requests.try_acquire().map_err(|_| failed(&"it has yet to answer earlier requests"))?;
        let body = Bytes::from(payload::write(&news, summary, &place).await?);
        let client = self.client.get_or_init(|| net::Client::new(net::Trust::default(), REQUEST_TIMEOUT));
        let client = client.as_ref().map_err(|error| failed(error))?;
        let request = net::Request::post(&url, signed(&job.id, &key, &body), body);
        match client.deliver(request).await.map_err(|error| failed(&error))? {
            status if status.is_success() => Ok(Attempt::Done),
            StatusCode::GONE => Ok(Attempt::GiveUp(failed(&StatusCode::GONE))),
            status => Err(failed(&status)),
        }
    }
}

#[async_trait]
impl Handler for WebhookSender {
    async fn attempt(&self, job: &mut Job) -> Attempt {
        self.send(job).await.unwrap_or_else(|error| match error.reason() {
            Reason::UnknownDelegation | Reason::EventsNotKept | Reason::JournalDamaged => Attempt::GiveUp(error),
            _ => Attempt::Retry(error),
        })
    }

    async fn settle(&self, job: &Job, result: Result<()>) -> Result<()> {
        if let Err(error) = result {
            tracing::warn!(agent = job.agent, delegation_id = job.delegation_id, %error, "gave up on a webhook");
        }
        Ok(())
    }
}

fn signed(job_id: &str, key: &[u8], body: &[u8]) -> HeaderMap {
    let id = format!("msg_{}", BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, job_id.as_bytes()).as_ref()[..18]));
    let time = runtime::seconds().to_string();
    let mut signature = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    [id.as_bytes(), b".", time.as_bytes(), b".", body].iter().for_each(|piece| signature.update(piece));
    let signature = format!("v1,{}", BASE64_STANDARD.encode(signature.sign()));
    let headers = [
        ("webhook-id", id),
        ("webhook-timestamp", time),
        ("webhook-signature", signature),
        ("content-type", "application/json".into()),
    ];
    headers
        .into_iter()
        .filter_map(|(name, value)| Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?)))
        .collect()
}
