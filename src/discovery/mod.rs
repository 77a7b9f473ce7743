//! Finds agents in Kubernetes, and keeps the engine's list of them current. While the API server is away, the last view
//! serves.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod services;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::services::Found;
use self::watch::Watch;
use crate::config::KubernetesConfig;
use crate::engine::Engine;
use crate::error::Result;
use crate::runtime;

/// How long a gateway that starts waits for its first view, so that it does not call a known agent unknown.
const FIRST_VIEW: Duration = Duration::from_secs(5);
/// Changes that come within this time are applied as one.
const SETTLE: Duration = Duration::from_millis(100);
/// How soon a view that could not be applied is tried again, if nothing changes.
const TRY_AGAIN: Duration = Duration::from_secs(30);

/// Does nothing unless the config asks for discovery. Fails if there are no credentials for a cluster.
pub(crate) async fn start(engine: &Engine) -> Result<()> {
    let Some(config) = engine.config().discovery.kubernetes.clone() else { return Ok(()) };
    let (client, changed) = (watch::client().await?, Arc::new(Notify::new()));
    let watches = |namespace: &String| {
        (Watch::start(&client, namespace, changed.clone()), Watch::start(&client, namespace, changed.clone()))
    };
    let namespaces = config.namespaces.iter().map(watches).collect();
    let mut discovery = Discovery { engine: engine.clone(), config, namespaces, last: None };

    let first_view = async {
        while !discovery.namespaces.iter().all(|(services, slices)| services.is_listed() && slices.is_listed()) {
            changed.notified().await;
        }
    };
    if timeout(FIRST_VIEW, first_view).await.is_err() {
        tracing::warn!("Kubernetes has not listed every namespace yet; their agents are added when it does");
    }
    let mut is_applied = discovery.update();
    runtime::spawn(async move {
        loop {
            _ = timeout(if is_applied { Duration::MAX } else { TRY_AGAIN }, changed.notified()).await;
            sleep(SETTLE).await;
            is_applied = discovery.update();
        }
    });
    Ok(())
}

struct Discovery {
    engine: Engine,
    config: KubernetesConfig,
    namespaces: Vec<(Watch<Service>, Watch<EndpointSlice>)>,
    /// What the engine was last given.
    last: Option<Found>,
}

impl Discovery {
    /// Says whether the engine now has what was found.
    fn update(&mut self) -> bool {
        let mut found = Found::default();
        for (services, slices) in &self.namespaces {
            if services.is_listed() && slices.is_listed() {
                found.add_namespace(&self.config, &services.objects(), &slices.objects());
            }
        }
        if self.last.as_ref() == Some(&found) {
            return true;
        }
        if let Err(error) = self.engine.discover(found.agents.clone()) {
            tracing::error!(%error, "the agents in Kubernetes cannot be used; the last view serves");
            return false;
        }
        log_changes(&self.last.take().unwrap_or_default(), &found);
        self.last = Some(found);
        true
    }
}

fn log_changes(last: &Found, found: &Found) {
    let [before, after] = [last, found].map(|view| view.agents.keys().collect::<BTreeSet<_>>());
    after.difference(&before).for_each(|agent| tracing::info!(agent, "an agent was found in Kubernetes"));
    before.difference(&after).for_each(|agent| tracing::info!(agent, "an agent is gone from Kubernetes"));
    for (service, problem) in found.problems.difference(&last.problems) {
        tracing::warn!(service, problem, "a labelled Service is not used as it stands");
    }
}
