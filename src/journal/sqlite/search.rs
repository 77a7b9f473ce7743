//! Searches the file, by the one index that suits the filter. Each function runs inside a transaction.

use std::cmp::Reverse;

use rusqlite::types::Value;
use rusqlite::{Connection, Result, params_from_iter};

use super::indexing::{PLACES, terms_of};
use super::rows;
use crate::journal::durable::LABELS;
use crate::journal::search::{Scan, work_of};
use crate::journal::{Filter, Matches, Position, Record};

/// So many of the first [`LABELS`] each name a few delegations.
const SELECTIVE: usize = 4;
/// The start of an id is the time, and this much of it is about a minute.
const SELECTIVE_PREFIX: usize = 8;

/// Where candidates come from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The index of this column.
    Column(&'static str),
    Ids,
    Terms,
    Unindexed,
}

pub(super) fn search(db: &Connection, filter: &Filter) -> Result<Matches> {
    let first = filter.labels().iter().position(Option::is_some);
    let conditions = filter.facets().len() + filter.words.len();
    let sources = match first {
        Some(label) if label < SELECTIVE || conditions == 1 && filter.id_prefix.is_empty() => {
            vec![Source::Column(LABELS[label])]
        }
        _ if filter.id_prefix.len() >= SELECTIVE_PREFIX => vec![Source::Ids],
        _ if conditions == 0 => vec![Source::Column("created")],
        _ => vec![Source::Terms, Source::Unindexed],
    };
    let found: Result<Vec<_>> = sources.into_iter().map(|source| scan(db, filter, source)).collect();
    Ok(Matches::merge(found?, filter))
}

fn scan(db: &Connection, filter: &Filter, source: Source) -> Result<Matches> {
    let (sql, values) = statement(filter, source);
    let mut select = db.prepare_cached(&sql)?;
    let mut candidates = select
        .query_map(params_from_iter(values), |row| {
            let position = Position { micros: row.get("created")?, id: row.get("id")? };
            Ok((rows::stored(row)?.into_listed(&position), position, row.get::<_, i64>("key")?))
        })?
        .peekable();
    let (mut scan, terms) = (Scan::new(filter), filter.terms());
    while let Some(first) = candidates.next() {
        let mut peers: Vec<(Record, Position, i64)> = vec![first?];
        // The index of terms does not order the delegations of one microsecond.
        let micros = peers[0].1.micros;
        while source == Source::Terms
            && let Some(peer) = candidates.next_if(|next| next.as_ref().is_ok_and(|next| next.1.micros == micros))
        {
            peers.push(peer?);
        }
        peers.sort_by_cached_key(|(_, position, _)| Reverse(position.clone()));
        for (summary, position, key) in peers {
            let (mut is_match, mut work) = (filter.has_details(&summary), 1);
            if is_match && !filter.words.is_empty() && source != Source::Terms {
                let own = terms_of(db, key)?.unwrap_or_default();
                (is_match, work) = (terms.split_inclusive(' ').all(|term| own.contains(term)), work_of(own.len()));
            }
            if is_match {
                scan.add(summary);
            }
            if !scan.reach(&position, work) {
                return Ok(scan.finish());
            }
        }
    }
    Ok(scan.finish())
}

/// With no statistics, the planner cannot tell which index narrows a search most, so each is named.
fn statement(filter: &Filter, source: Source) -> (String, Vec<Value>) {
    let (from, time, order) = match source {
        Source::Column(name) => (format!("delegations d INDEXED BY by_{name}"), "d.created", "d.created DESC, id DESC"),
        Source::Ids => {
            ("delegations d INDEXED BY sqlite_autoindex_delegations_1".into(), "d.created", "d.created DESC, id DESC")
        }
        Source::Terms => (
            "terms CROSS JOIN places p ON place = terms.rowid CROSS JOIN delegations d ON key = p.delegation".into(),
            "terms.rowid",
            "terms.rowid DESC",
        ),
        Source::Unindexed => (
            "unindexed u INDEXED BY unindexed_by_created CROSS JOIN delegations d ON key = u.delegation".into(),
            "u.created",
            "u.created DESC, id DESC",
        ),
    };
    let mut sql = format!(
        "SELECT summary, remote_cancel, closing, d.created AS created, id, key FROM {from}
        LEFT JOIN marks ON marks.delegation = key LEFT JOIN questions ON asker = key WHERE true"
    );
    let mut values = Vec::new();
    let mut require = |condition: &str, value: Value| {
        sql += &format!(" AND {condition}");
        values.push(value);
    };
    if source == Source::Terms {
        require("terms MATCH ?", filter.terms().into());
    }
    for (name, value) in LABELS.iter().zip(filter.labels()).filter_map(|(name, value)| Some((name, value?))) {
        // A partial index is used only if the query repeats its condition.
        let partial = if value.is_empty() { String::new() } else { format!(" AND d.{name} <> ''") };
        require(&format!("d.{name} = ?{partial}"), value.to_owned().into());
    }
    if !filter.id_prefix.is_empty() {
        require("id >= ?", filter.id_prefix.clone().into());
        require("id < ?", format!("{}{}", filter.id_prefix, char::MAX).into());
    }
    let scale = if source == Source::Terms { PLACES } else { 1 };
    if let Some(since) = filter.since {
        require(&format!("{time} >= ?"), since.saturating_mul(scale).into());
    }
    if let Some(before) = &filter.before {
        require(&format!("{time} <= ?"), before.micros.saturating_mul(scale).saturating_add(scale - 1).into());
        require("(d.created < ?", before.micros.into());
        sql += " OR id < ?)";
        values.push(before.id.clone().into());
    }
    (format!("{sql} ORDER BY {order}"), values)
}
