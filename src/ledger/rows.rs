//! The ledger's entries in the store, and their keys. This is a stored format: never reuse or renumber a tag.
//!
//! | Key, after `spend/` | Value |
//! |---|---|
//! | `row/DAY/CALLER/USER/REST` | A [`Row`]. The last two parts are digests. |
//! | `day/DAY/CALLER` | A [`Count`] of that caller's rows on that day |
//! | `budget/CALLER/START-END` | The `TotalUsage` of one period of a budget |
//! | `writer/ID` | A [`Count`] of the batches that one process has written |
//! | `forgotten/USER` | A [`Forgotten`], under the user's digest |

use std::collections::BTreeMap;
use std::ops::Range;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use prost::Message;

use crate::config::{DAY, date_of};
use crate::error::{Error, Reason, Result};
use crate::journal::{Entry, Record};
use crate::proto::TotalUsage;

/// How long a day's rows are kept.
const RETENTION: u64 = 800 * DAY;
/// Stands for the users that there was no room to tell apart.
const OTHER_USERS: &str = "_other";
pub(super) const DAYS: &str = "spend/day/";

/// Whose spend a row holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(super) struct Subject {
    /// In days since 1970.
    #[prost(uint64, tag = "1")]
    pub(super) day: u64,
    #[prost(string, tag = "2")]
    pub(super) caller: String,
    #[prost(string, tag = "3")]
    pub(super) user: String,
    #[prost(string, tag = "4")]
    pub(super) agent: String,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) labels: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Row {
    #[prost(message, required, tag = "1")]
    pub(super) subject: Subject,
    #[prost(message, required, tag = "2")]
    pub(super) usage: TotalUsage,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Count {
    #[prost(uint64, tag = "1")]
    pub(super) count: u64,
}

/// A user was erased. Spend that a replica had gathered by then is stored without the user.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Forgotten {
    /// When, in microseconds since 1970, by caller. [`EVERY_CALLER`] stands for all.
    #[prost(btree_map = "string, int64", tag = "1")]
    pub(super) times: BTreeMap<String, i64>,
}

pub(super) const EVERY_CALLER: &str = "*";

impl Forgotten {
    pub(super) fn covers(&self, caller: &str, since: i64) -> bool {
        [caller, EVERY_CALLER].iter().any(|caller| self.times.get(*caller).is_some_and(|time| since <= *time))
    }
}

impl Subject {
    pub(super) fn of(record: &Record, time: u64) -> Subject {
        let it = &record.delegation;
        let (caller, agent) = match &record.payer {
            Some(payer) => (&payer.caller, &payer.agent),
            None => (&record.caller, &it.agent),
        };
        let (user, labels) = (it.user.clone(), it.labels.clone());
        Subject { day: time / DAY, caller: caller.clone(), user, agent: agent.clone(), labels }
    }

    pub(super) fn without_labels(self) -> Subject {
        Subject { labels: BTreeMap::new(), ..self }
    }

    pub(super) fn without_user(self) -> Subject {
        Subject { user: String::new(), ..self }
    }

    /// One of the few rows that a caller has for each agent, whatever its requests say.
    pub(super) fn coarsest(self) -> Subject {
        let user = if self.user.is_empty() { "" } else { OTHER_USERS };
        Subject { user: user.into(), ..self.without_labels() }
    }

    pub(super) fn key(&self) -> String {
        rows_of(&self.day_key(), Some(&self.user)) + &short_digest(&self.encode_to_vec())
    }

    pub(super) fn day_key(&self) -> String {
        format!("{DAYS}{}/{}", date_of(self.day * DAY), self.caller)
    }

    /// The entry of its row or of its day.
    pub(super) fn entry(&self, key: String, value: &impl Message) -> Entry {
        Entry { is_listed: true, ..entry(key, value, self.day * DAY + RETENTION) }
    }
}

/// One period of one caller's budget.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BudgetPeriod {
    pub(super) caller: String,
    start: u64,
    pub(super) end: u64,
}

impl BudgetPeriod {
    pub(super) fn new(caller: &str, Range { start, end }: Range<u64>) -> BudgetPeriod {
        BudgetPeriod { caller: caller.into(), start, end }
    }

    pub(super) fn key(&self) -> String {
        format!("spend/budget/{}/{}-{}", self.caller, self.start, self.end)
    }
}

/// What the keys of the rows begin with that a day's entry counts, or those of one user among them.
pub(super) fn rows_of(day_key: &str, user: Option<&str>) -> String {
    let user = user.map(|user| short_digest(user.as_bytes()) + "/").unwrap_or_default();
    format!("spend/row/{}/{user}", day_key.strip_prefix(DAYS).unwrap_or(day_key))
}

pub(super) fn caller_in(day_key: &str) -> &str {
    day_key.rsplit('/').next().unwrap_or_default()
}

pub(super) fn forgotten_key(user: &str) -> String {
    format!("spend/forgotten/{}", short_digest(user.as_bytes()))
}

/// `expires` is in seconds since 1970.
pub(super) fn entry(key: String, value: &impl Message, expires: u64) -> Entry {
    let expires = i64::try_from(expires).unwrap_or(i64::MAX).saturating_mul(1_000_000);
    Entry { key, value: value.encode_to_vec().into(), expires, is_listed: false }
}

/// An entry that is absent reads as the default.
pub(super) fn decode<M: Message + Default>(key: &str, value: Option<Bytes>) -> Result<M> {
    let damaged = |_| Error::new(Reason::JournalDamaged, format!("the journal's entry {key:?} is damaged"));
    M::decode(value.unwrap_or_default()).map_err(damaged)
}

fn short_digest(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, bytes).as_ref()[..15])
}
