//! A copy of one namespace's labelled objects of one kind, kept current from the API server.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::error::{Error, Reason, Result};
use crate::runtime;

/// Kubernetes copies a Service's labels to its EndpointSlices.
const SELECTOR: &str = "baton-agent=true";
/// Each watch is renewed this often, which is how a connection that went silent is noticed.
const WATCH_SECONDS: u32 = 30;
const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
const RETRY: Backoff = Backoff::between(Duration::from_millis(500), Duration::from_secs(5));
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// A client with the credentials of `KUBECONFIG` or `~/.kube/config`, or else those of the pod's service account.
pub(super) async fn client() -> Result<Client> {
    let unusable = |cause: &dyn std::error::Error| {
        let message = format!(
            "discovery.kubernetes: in a pod, mount its service account's token; elsewhere, set KUBECONFIG: {cause}"
        );
        Error::new(Reason::InvalidConfig, message)
    };
    let mut config = kube::Config::infer().await.map_err(|error| unusable(&error))?;
    // The client's own retries would keep a failure from the log.
    (config.read_timeout, config.default_retry) = (Some(READ_TIMEOUT), false);
    Client::try_from(config).map_err(|error| unusable(&error))
}

pub(super) struct Watch<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    is_listed: Arc<AtomicBool>,
}

impl<K> Watch<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync,
{
    /// Follows the objects for as long as the process runs, and tells `changed` of each change.
    pub(super) fn start(client: &Client, namespace: &str, changed: Arc<Notify>) -> Watch<K> {
        let (store, writer) = reflector::store();
        let watch = Watch { store, is_listed: Arc::default() };
        let wanted = watcher::Config::default().labels(SELECTOR).timeout(WATCH_SECONDS);
        let events = watcher(Api::<K>::namespaced(client.clone(), namespace), wanted);
        let mut events = events.modify(|object| object.meta_mut().managed_fields = None).reflect(writer).boxed();
        let (is_listed, namespace) = (watch.is_listed.clone(), namespace.to_owned());
        runtime::spawn(async move {
            let (mut backoff, mut complained) = (RETRY, None::<Instant>);
            while let Some(event) = events.next().await {
                match event {
                    // The store keeps the last list until the new one is whole.
                    Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
                    Ok(_) => {
                        backoff = RETRY;
                        is_listed.store(true, Ordering::Release);
                        changed.notify_one();
                    }
                    Err(error) => {
                        if !is_expired(&error) && complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
                            complained = Some(Instant::now());
                            let kind = &*K::plural(&());
                            tracing::warn!(namespace, kind, %error, "cannot watch Kubernetes; the last view serves");
                        }
                        backoff.wait().await;
                    }
                }
            }
        });
        watch
    }

    /// Whether the API server has ever given the whole list.
    pub(super) fn is_listed(&self) -> bool {
        self.is_listed.load(Ordering::Acquire)
    }

    pub(super) fn objects(&self) -> Vec<Arc<K>> {
        self.store.state()
    }
}

/// The server no longer has the changes since the last one seen. That is routine, and a new list follows.
fn is_expired(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::WatchError(status) if status.code == 410)
}
