//! What a durable store indexes a record by. Each term is a digest, so an index holds no text. This is a stored format.

use std::collections::BTreeSet;
use std::fmt::Write;

use aws_lc_rs::digest::{SHA256, digest};

use super::LABELS;
use crate::journal::{Filter, Record};

/// A kind of thing that a record can be found by, and the record's value for it.
pub(crate) type Facet = (&'static str, String);

fn details<'a>(user: &str, trace_id: &str, tags: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<Facet> {
    let named = [("user", user), ("trace_id", trace_id)].into_iter().filter(|(_, value)| !value.is_empty());
    let tags = tags.map(|(key, value)| ("label", format!("{key}={value}")));
    named.map(|(kind, value)| (kind, value.to_owned())).chain(tags).collect()
}

impl Record {
    /// All that it can be found by but its words and its id.
    pub(in crate::journal) fn facets(&self) -> Vec<Facet> {
        // Of the empty values, only the caller's can be asked for.
        let set = LABELS.into_iter().zip(self.labels()).filter(|(kind, value)| !value.is_empty() || *kind == "caller");
        let it = &self.delegation;
        set.map(|(kind, value)| (kind, value.to_owned()))
            .chain(details(&it.user, &it.trace_id, it.labels.iter()))
            .collect()
    }

    /// The terms of its facets and its words.
    pub(in crate::journal) fn terms(&self) -> String {
        let mut words = BTreeSet::new();
        self.each_word(|word| {
            if !words.contains(word) {
                words.insert(word.to_owned());
            }
        });
        spell(&self.facets(), words.iter())
    }
}

impl Filter {
    /// The facets that a record must have.
    pub(in crate::journal) fn facets(&self) -> Vec<Facet> {
        let set = LABELS.into_iter().zip(self.labels()).filter_map(|(kind, value)| Some((kind, value?.to_owned())));
        set.chain(details(&self.user, &self.trace_id, self.tags.iter())).collect()
    }

    /// The terms that a record must have.
    pub(in crate::journal) fn terms(&self) -> String {
        spell(&self.facets(), self.words.iter())
    }
}

/// Twelve hex digits for each, and a space.
fn spell<'a>(facets: &'a [Facet], words: impl Iterator<Item = &'a String>) -> String {
    let mut terms = String::new();
    for (kind, value) in facets.iter().map(|(kind, value)| (*kind, value)).chain(words.map(|word| ("word", word))) {
        let digest = digest(&SHA256, format!("{kind} {value}").as_bytes());
        let number = u64::from_be_bytes(digest.as_ref().first_chunk().copied().unwrap_or_default());
        _ = write!(terms, "{:012x} ", number >> 16);
    }
    terms
}
