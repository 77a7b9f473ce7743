//! Follows the config file. It polls the content, because change notices miss a ConfigMap's symlink swap, bind mounts
//! and network file systems.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{Stream, stream};

use super::tree::Value;
use super::{environment, parse, read, refusal};
use crate::config::Config;
use crate::error::Result;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long new content must stay the same to count as whole.
const SETTLE: Duration = Duration::from_millis(250);
/// The same for content that takes agents away, as a half-written file does.
const SETTLE_REMOVAL: Duration = Duration::from_secs(3);

/// The new settings, or why they are refused, each time that the file's content changes after this call. Never ends.
pub(crate) fn changes(path: &Path) -> impl Stream<Item = Result<Config>> + Send + Unpin + use<> {
    let mut watch = Watch { path: path.to_owned(), seen: read_again(path), agents: Vec::new() };
    if let Ok(config) = watch.judge(&watch.seen) {
        watch.agents = config.agents.into_keys().collect();
    }
    Box::pin(stream::unfold(watch, |mut watch| async { Some((watch.next().await, watch)) }))
}

struct Watch {
    path: PathBuf,
    seen: Result<Vec<u8>>,
    /// Those of the last good config.
    agents: Vec<String>,
}

impl Watch {
    async fn next(&mut self) -> Result<Config> {
        loop {
            let content = self.read_after(INTERVAL).await;
            if content == self.seen {
                continue;
            }
            let verdict = self.judge(&content);
            let removes = |config: &Config| self.agents.iter().any(|name| !config.agents.contains_key(name));
            let settle = if verdict.as_ref().is_ok_and(removes) { SETTLE_REMOVAL } else { SETTLE };
            if self.read_after(settle).await == content {
                self.seen = content;
                return verdict.inspect(|config| self.agents = config.agents.keys().cloned().collect());
            }
        }
    }

    async fn read_after(&self, wait: Duration) -> Result<Vec<u8>> {
        tokio::time::sleep(wait).await;
        let path = self.path.clone();
        let read = tokio::task::spawn_blocking(move || read_again(&path)).await;
        read.unwrap_or_else(|error| Err(refusal(&self.path, error)))
    }

    fn judge(&self, content: &Result<Vec<u8>>) -> Result<Config> {
        let (config, root) = parse(&self.path, content.as_ref().map_err(Clone::clone)?, &environment)?;
        let names_agents = root.child("agents").is_some_and(|agents| matches!(agents.value, Value::Map(_)));
        if !names_agents && (!self.agents.is_empty() || matches!(root.value, Value::Empty)) {
            return Err(refusal(&self.path, "has no agents, and may be cut short; to remove all, write `agents: {}`"));
        }
        Ok(config)
    }
}

/// A pipe gives its content only once, and opening it again can block for ever.
fn read_again(path: &Path) -> Result<Vec<u8>> {
    match path.metadata() {
        Ok(metadata) if !metadata.is_file() => Err(refusal(path, "is not a regular file")),
        _ => read(path),
    }
}
