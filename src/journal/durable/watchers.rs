//! Wakes the readers that wait for a delegation of a durable store.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::Result;
use crate::journal::Page;

/// A reader looks again this often, in case its wake-up was lost.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<String, Waiting>>);

#[derive(Default)]
struct Waiting {
    changed: watch::Sender<()>,
    readers: usize,
}

impl Watchers {
    /// Calls `read` after each change to the delegation, until it gives events or the end.
    pub(crate) async fn wait<F>(&self, id: &str, read: impl Fn() -> F) -> Result<Page>
    where
        F: Future<Output = Result<Page>>,
    {
        let mut changed = {
            let mut all = self.0.lock();
            let waiting = all.entry(id.to_owned()).or_default();
            waiting.readers += 1;
            waiting.changed.subscribe()
        };
        let _leave = Leave(self, id);
        loop {
            let page = read().await?;
            if page.ended || !page.events.is_empty() {
                return Ok(page);
            }
            let _ = tokio::time::timeout(LOOK_AGAIN, changed.changed()).await;
        }
    }

    #[cfg(feature = "valkey")]
    pub(crate) fn wake_all(&self) {
        self.0.lock().values().for_each(|waiting| waiting.changed.send_replace(()));
    }

    pub(crate) fn wake(&self, id: &str) {
        if let Some(waiting) = self.0.lock().get(id) {
            waiting.changed.send_replace(());
        }
    }
}

struct Leave<'a>(&'a Watchers, &'a str);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        let mut all = self.0.0.lock();
        if let Some(waiting) = all.get_mut(self.1) {
            waiting.readers -= 1;
            if waiting.readers == 0 {
                all.remove(self.1);
            }
        }
    }
}
