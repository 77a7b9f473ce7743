//! What the process sets up once, and flushes before it exits.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::sync::oneshot;

use super::logs::Logs;
use super::otlp;
use crate::error::Result;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// The process's log and span exporters. Dropping it writes the log lines that are still buffered.
pub(crate) struct Exporters {
    provider: Option<SdkTracerProvider>,
    _logs: Option<Logs>,
}

impl Exporters {
    /// Sets up JSON logs on standard error if `logs`, and OTLP as the `OTEL_*` variables say. Must be called inside a
    /// runtime.
    pub(crate) fn install(logs: bool) -> Result<Exporters> {
        let _logs = logs.then(Logs::install).transpose()?;
        // `OTEL_*` is often set for a whole pod by someone else, and is no reason not to serve.
        let provider = otlp::provider().unwrap_or_else(|error| {
            tracing::error!(error, "spans will not be exported");
            None
        });
        if let Some(provider) = &provider {
            opentelemetry::global::set_tracer_provider(provider.clone());
            super::EXPORTS_SPANS.store(true, Relaxed);
        }
        Ok(Exporters { provider, _logs })
    }

    /// Sends the spans that are still buffered, waiting a few seconds at most.
    pub(crate) async fn flush(self) {
        let Some(provider) = self.provider.clone() else { return };
        let (done, finished) = oneshot::channel();
        // Not `spawn_blocking`: the runtime would wait for it at exit, however long the collector hangs.
        let _ = std::thread::Builder::new().spawn(move || done.send(provider.shutdown_with_timeout(FLUSH_TIMEOUT)));
        if !matches!(tokio::time::timeout(FLUSH_TIMEOUT, finished).await, Ok(Ok(Ok(())))) {
            tracing::warn!("the last spans were not exported");
        }
    }
}
