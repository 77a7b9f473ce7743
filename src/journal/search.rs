//! The rules of a search, which every store shares: what matches, where a scan stops, and how results are merged.

use std::cmp::Reverse;

use super::{Filter, Position, Record};

/// How many records one search of one store looks into, before it says where to go on.
const SCANNED: usize = 4096;

/// Summaries, newest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Matches {
    pub(crate) records: Vec<Record>,
    /// Set if the search stopped short of its limit, at this place, and what comes after it has not been looked at.
    pub(crate) resume: Option<Position>,
}

impl Matches {
    /// What several stores found, as far as all of them have looked. Of two records with one id, the earlier store's stays.
    pub(crate) fn merge(parts: impl IntoIterator<Item = Matches>, filter: &Filter) -> Matches {
        let mut all = Matches::default();
        for part in parts {
            all.records.extend(part.records);
            all.resume = all.resume.max(part.resume);
        }
        all.records.sort_by_cached_key(|record| Reverse(record.position()));
        all.records.dedup_by(|later, earlier| later.id() == earlier.id());
        if let Some(resume) = &all.resume {
            all.records.retain(|record| record.position() >= *resume);
        }
        if all.records.len() >= filter.most() {
            all.records.truncate(filter.most());
            all.resume = None;
        }
        all
    }

    /// Adds what came of the search that [`rest_of`](Self::rest_of) asked for.
    pub(crate) fn extend(&mut self, rest: Matches) {
        self.records.extend(rest.records);
        self.resume = rest.resume;
    }

    /// The search that goes on from here, if this one stopped short.
    pub(crate) fn rest_of(&self, filter: &Filter) -> Option<Filter> {
        let limit = filter.limit.saturating_sub(self.records.len() as u32);
        Some(Filter { before: Some(self.resume.clone()?), limit, ..filter.clone() })
    }

    /// What a replica has found that knows only the filters of [`Filter::labels`]. Words are looked for in the summaries.
    pub(crate) fn by_labels_alone(mut records: Vec<Record>, filter: &Filter) -> Matches {
        let resume = records.last().filter(|_| records.len() >= filter.most()).map(Record::position);
        records.retain(|record| filter.matches(record));
        Matches { resume: resume.filter(|_| records.len() < filter.most()), records }
    }
}

/// One search of one store, which offers its candidates newest first.
pub(super) struct Scan<'a> {
    filter: &'a Filter,
    found: Matches,
    scanned: usize,
}

impl<'a> Scan<'a> {
    pub(super) fn new(filter: &'a Filter) -> Scan<'a> {
        Scan { filter, found: Matches::default(), scanned: 0 }
    }

    /// How many more matches are wanted.
    pub(super) fn wanted(&self) -> usize {
        self.filter.most() - self.found.records.len()
    }

    pub(super) fn add(&mut self, summary: Record) {
        self.found.records.push(summary);
    }

    /// Notes that the store has come to `position`, with as much work as `records` more records take. Says whether to go on.
    pub(super) fn reach(&mut self, position: &Position, records: usize) -> bool {
        self.scanned += records;
        if self.wanted() > 0 && self.scanned >= SCANNED {
            self.found.resume = Some(position.clone());
        }
        self.wanted() > 0 && self.found.resume.is_none()
    }

    pub(super) fn finish(self) -> Matches {
        self.found
    }
}

/// The work of reading the words of so many bytes, in records.
pub(super) fn work_of(bytes: usize) -> usize {
    1 + bytes / 4096
}

impl Filter {
    /// `record` must be whole if there are words to look for.
    pub(super) fn matches(&self, record: &Record) -> bool {
        self.has_labels(record.labels()) && self.has_details(record) && record.has_words(&self.words)
    }

    pub(super) fn has_labels(&self, labels: [&str; 7]) -> bool {
        self.labels().into_iter().zip(labels).all(|(wanted, label)| wanted.is_none_or(|it| it == label))
    }

    /// Whether a record or its summary has all that is asked for beside its labels and its words.
    pub(super) fn has_details(&self, record: &Record) -> bool {
        let it = &record.delegation;
        (self.user.is_empty() || self.user == it.user)
            && (self.trace_id.is_empty() || self.trace_id == it.trace_id)
            && self.tags.iter().all(|(key, value)| it.labels.get(key) == Some(value))
            && self.has_place(&record.position())
    }

    pub(super) fn has_place(&self, position: &Position) -> bool {
        self.before.as_ref().is_none_or(|before| position < before)
            && self.since.is_none_or(|since| position.micros >= since)
            && position.id.starts_with(&self.id_prefix)
    }
}
