//! Finds a delegation by the start of its id.

use super::{Cluster, unknown};
use crate::error::{Error, Reason, Result, quoted};
use crate::journal::{Filter, Record};

/// The lengths at which the start of an id stands for the id.
const PREFIX: std::ops::Range<usize> = 4..36;
/// How many ids with that start are looked at, and in how many bounded searches.
const PREFIX_MATCHES: u32 = 64;
const PREFIX_SEARCHES: usize = 32;

impl Cluster {
    /// The whole id that `id` is, or is the start of, among the records that match and are `wanted`.
    pub(crate) async fn whole_id(&self, id: &str, among: Filter, wanted: impl Fn(&Record) -> bool) -> Result<String> {
        if !PREFIX.contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return Ok(id.to_owned());
        }
        let filter = Filter { id_prefix: id.to_ascii_lowercase(), limit: PREFIX_MATCHES, ..among };
        let (found, is_incomplete) = self.search(&filter, PREFIX_SEARCHES).await?;
        let has_seen_all = found.resume.is_none() && found.records.len() < PREFIX_MATCHES as usize;
        let mut ids = found.records.iter().filter(|record| wanted(record)).map(Record::id);
        match (ids.next(), ids.next()) {
            (_, None) if is_incomplete => {
                let message = "another replica of the gateway does not answer; give the whole id, or try again";
                Err(Error::new(Reason::JournalUnavailable, message))
            }
            (None, _) if has_seen_all => Err(unknown(id)),
            (Some(whole), None) if has_seen_all => Ok(whole.to_owned()),
            _ => Err(Error::new(
                Reason::InvalidRequest,
                format!("{} is too short to tell one delegation; give more of the id", quoted(id)),
            )),
        }
    }
}
