//! Taking a user out of the ledger. What the user spent stays in the totals.

use std::time::Duration;

use super::draft::{Draft, Scan};
use super::rows::{self, DAYS, EVERY_CALLER, Forgotten, Row};
use super::{ATTEMPTS, Ledger, contended, seconds};
use crate::backoff::Backoff;
use crate::config::DAY;
use crate::error::Result;
use crate::runtime;
use crate::spend::Spend;

impl Ledger {
    /// Folds a user's rows, of one caller or of all, into those that have no user. It may be dropped and called again.
    pub(crate) async fn forget_user(&self, caller: Option<&str>, user: &str) -> Result<()> {
        if user.is_empty() {
            return Ok(());
        }
        self.note_forgotten(caller.unwrap_or(EVERY_CALLER), user).await?;
        self.flush().await?;
        let mut days = Scan::under(&*self.store, DAYS);
        while let Some(page) = days.next().await? {
            for (day, _) in page {
                if caller.is_some_and(|caller| caller != rows::caller_in(&day)) {
                    continue;
                }
                let mut own = Scan::under(&*self.store, &rows::rows_of(&day, Some(user)));
                while let Some(page) = own.next().await? {
                    self.fold(page.into_iter().map(|(key, _)| key).collect()).await?;
                }
            }
        }
        Ok(())
    }

    async fn note_forgotten(&self, caller: &str, user: &str) -> Result<()> {
        let (key, mut backoff) = (rows::forgotten_key(user), Backoff::up_to(Duration::from_millis(100)));
        for _ in 0..ATTEMPTS {
            backoff.wait().await;
            let mut draft = Draft::new(&*self.store);
            let mut forgotten = draft.get::<Forgotten>(&key).await?.unwrap_or_default();
            forgotten.times.insert(caller.to_owned(), runtime::micros());
            draft.put(rows::entry(key.clone(), &forgotten, seconds() + DAY));
            if draft.commit().await? {
                return Ok(());
            }
        }
        Err(contended())
    }

    async fn fold(&self, keys: Vec<String>) -> Result<()> {
        let mut backoff = Backoff::up_to(Duration::from_millis(100));
        for _ in 0..ATTEMPTS {
            backoff.wait().await;
            let mut draft = Draft::new(&*self.store);
            draft.fetch(keys.clone()).await?;
            for key in &keys {
                if let Some(Row { subject, usage }) = draft.get::<Row>(key).await? {
                    draft.add_to_row(subject.without_user(), Spend::from(&usage)).await?;
                }
                draft.remove(key.clone());
            }
            if draft.commit().await? {
                return Ok(());
            }
        }
        Err(contended())
    }
}
