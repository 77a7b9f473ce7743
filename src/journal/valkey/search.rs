//! Searches the server: by its index sets, and for words by a scan of what those leave.

use prost::Message;

use super::{RecordReply, Valkey, index, scripts, stored};
use crate::error::Result;
use crate::journal::search::Scan;
use crate::journal::{Filter, Matches, Position, Record};

/// What search.lua returns.
type Stretch = (Option<String>, usize, Vec<(String, RecordReply, Option<Vec<u8>>)>);

impl Valkey {
    pub(super) async fn scan(&self, filter: &Filter) -> Result<Matches> {
        let (indexes, mut scan) = (index::of_filter(filter), Scan::new(filter));
        let terms = if filter.words.is_empty() { String::new() } else { filter.terms() };
        let since = index::place(&Position { micros: filter.since.unwrap_or(i64::MIN), id: String::new() });
        let mut before = filter.before.as_ref().map(index::place).unwrap_or_default();
        loop {
            // The script cannot check every detail, so it is asked for more than a few.
            let most = if filter.trace_id.is_empty() { scan.wanted() } else { scan.wanted().max(64) };
            let args = (&before, &since, most, &filter.id_prefix, &terms, &indexes);
            let (reached, work, candidates): Stretch = self.server.run(&scripts::SEARCH, args).await?;
            for (place, summary, unchecked) in candidates {
                let Some(position) = index::position(&place) else { continue };
                let has_words = |record: Vec<u8>| Record::decode(&*record).is_ok_and(|it| it.has_words(&filter.words));
                let summary = stored(summary).into_listed(&position);
                if scan.wanted() > 0 && filter.has_details(&summary) && unchecked.is_none_or(has_words) {
                    scan.add(summary);
                }
            }
            match reached.as_deref().and_then(index::position) {
                Some(position) if scan.reach(&position, work) => before = index::place(&position),
                _ => return Ok(scan.finish()),
            }
        }
    }
}
