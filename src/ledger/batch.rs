//! Spend that the store has yet to take, and the one write that adds it there exactly once.

use std::collections::BTreeMap;

use prost::Message;

use super::draft::Draft;
use super::rows::{self, BudgetPeriod, Count, Forgotten, Row, Subject};
use crate::config::DAY;
use crate::error::Result;
use crate::journal::Store;
use crate::proto::TotalUsage;
use crate::spend::Spend;

/// Once a caller has this many rows in a day, further ones lose their labels, and then their users too.
const ROWS_WITH_LABELS: u64 = 5_000;
const ROWS_WITH_USERS: u64 = 10_000;
/// Past this many bytes in memory, as when the store is away for long, spend is kept by caller and agent alone.
const MOST_BYTES: usize = 2 << 20;
const ROWS_IN_A_WRITE: usize = 128;
/// How long a process can still find out whether a write of its own was taken.
const SERIAL_KEPT: u64 = 7 * DAY;

#[derive(Clone, Default)]
pub(super) struct Batch {
    /// With the time at which each was first added to, in microseconds since 1970.
    rows: BTreeMap<Subject, (Spend, i64)>,
    pub(super) budgets: BTreeMap<BudgetPeriod, Spend>,
    bytes: usize,
}

fn size_of_row(subject: &Subject) -> usize {
    subject.encoded_len() + 256 + 128 * subject.labels.len()
}

impl Batch {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.budgets.is_empty()
    }

    pub(super) fn writes(&self) -> usize {
        self.rows.len().div_ceil(ROWS_IN_A_WRITE).max(usize::from(!self.is_empty()))
    }

    pub(super) fn add(&mut self, subject: Subject, spend: Spend, now: i64) {
        let has_room = self.bytes < MOST_BYTES || self.rows.contains_key(&subject);
        let (sum, _) = self.rows.entry(if has_room { subject } else { subject.coarsest() }).or_insert_with_key(|new| {
            self.bytes += size_of_row(new);
            (Spend::default(), now)
        });
        *sum = sum.plus(spend);
    }

    /// Takes out as much as one write holds.
    pub(super) fn split_off(&mut self) -> Batch {
        let rows: BTreeMap<_, _> = std::iter::from_fn(|| self.rows.pop_first()).take(ROWS_IN_A_WRITE).collect();
        let bytes = rows.keys().map(size_of_row).sum();
        self.bytes -= bytes;
        Batch { rows, budgets: std::mem::take(&mut self.budgets), bytes }
    }

    /// Adds it to the store as the writer's batch number `serial`, unless the store has that one already. Gives what its
    /// budgets have used since, or `None` if another replica came between. A store that has less of a budget than
    /// `known` has lost data, and is brought back up to it.
    pub(super) async fn write(
        &self,
        store: &dyn Store,
        (writer, serial): (&str, u64),
        known: &BTreeMap<BudgetPeriod, Spend>,
        now: u64,
    ) -> Result<Option<Vec<(BudgetPeriod, Spend)>>> {
        let mut draft = Draft::new(store);
        let users = self.rows.keys().filter(|it| !it.user.is_empty()).map(|it| rows::forgotten_key(&it.user));
        let keys = self.rows.keys().flat_map(|subject| [subject.key(), subject.day_key()]).chain(users);
        draft
            .fetch(keys.chain(self.budgets.keys().map(BudgetPeriod::key)).chain([writer.to_owned()]).collect())
            .await?;
        let is_written = draft.get::<Count>(writer).await?.is_some_and(|last| last.count >= serial);
        let mut used = Vec::new();
        for (period, spend) in &self.budgets {
            let before = Spend::from(&draft.get::<TotalUsage>(&period.key()).await?.unwrap_or_default());
            let before = before.at_least(known.get(period).copied().unwrap_or_default());
            let after = if is_written { before } else { before.plus(*spend) };
            draft.put(rows::entry(period.key(), &TotalUsage::from(after), period.end + 3600));
            used.push((period.clone(), after));
        }
        if is_written {
            return Ok(Some(used));
        }
        for (subject, (spend, since)) in &self.rows {
            let subject = place(&mut draft, subject.clone(), *since).await?;
            draft.add_to_row(subject, *spend).await?;
        }
        draft.put(rows::entry(writer.to_owned(), &Count { count: serial }, now + SERIAL_KEPT));
        Ok(draft.commit().await?.then_some(used))
    }
}

/// The row that a subject's spend goes to: its own, if that exists or its caller has room for it.
async fn place(draft: &mut Draft<'_>, mut subject: Subject, since: i64) -> Result<Subject> {
    if !subject.user.is_empty() {
        let forgotten = draft.get::<Forgotten>(&rows::forgotten_key(&subject.user)).await?;
        if forgotten.is_some_and(|forgotten| forgotten.covers(&subject.caller, since)) {
            subject = subject.without_user();
        }
    }
    let count = draft.get::<Count>(&subject.day_key()).await?.unwrap_or_default().count;
    let choices = [
        (subject.clone(), ROWS_WITH_LABELS),
        (subject.clone().without_labels(), ROWS_WITH_USERS),
        (subject.clone().coarsest(), u64::MAX),
    ];
    for (choice, most) in choices {
        if draft.get::<Row>(&choice.key()).await?.is_some() {
            return Ok(choice);
        }
        if count < most {
            draft.put(choice.entry(choice.day_key(), &Count { count: count + 1 }));
            return Ok(choice);
        }
    }
    Ok(subject.coarsest())
}
