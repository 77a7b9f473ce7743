//! OTLP export, as the `OTEL_*` variables say. The SDK reads most of them; these are the ones that it leaves out.

use std::error::Error;
use std::time::{Duration, Instant};

use opentelemetry::{Key, KeyValue, Value};
use opentelemetry_otlp::{Protocol, SpanExporter as Otlp, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::metrics::FAILED_SPANS;
use super::spans::DISCARDED;

/// Collectors refuse a gRPC request over 4 MiB, which a batch of spans with content can pass.
const MAX_REQUEST: usize = 3 << 20;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(300);

type Failure = Box<dyn Error + Send + Sync>;

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// None unless export is asked for: a default endpoint would only fill the log of those who have no collector.
pub(super) fn provider() -> Result<Option<SdkTracerProvider>, Failure> {
    let wanted = match variable("OTEL_TRACES_EXPORTER").map(|names| names.to_ascii_lowercase()) {
        _ if is_true(variable("OTEL_SDK_DISABLED")) => false,
        None => setting("ENDPOINT").is_some(),
        Some(names) if names.split(',').any(|name| name.trim() == "otlp") => true,
        Some(names) if names == "none" => false,
        Some(names) => return Err(format!("OTEL_TRACES_EXPORTER is {names:?}; use otlp or none").into()),
    };
    if !wanted {
        return Ok(None);
    }
    let otlp = match setting("PROTOCOL").map(|name| name.to_ascii_lowercase()).as_deref() {
        Some("grpc") => grpc()?,
        None | Some("http/protobuf") => http()?,
        Some(protocol) => {
            tracing::warn!(protocol, "this OTLP protocol is not supported; using http/protobuf");
            http()?
        }
    };
    let exporter = Exporter { otlp, complained: Mutex::new(None) };
    Ok(Some(SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter).build()))
}

fn resource() -> Resource {
    let found = Resource::builder().build();
    let given = |key| found.get(&Key::new(key)).is_some_and(|value| !value.as_str().starts_with("unknown_service"));
    let defaults = [("service.name", "baton"), ("service.version", env!("CARGO_PKG_VERSION"))];
    let missing = defaults.into_iter().filter(|(key, _)| !given(*key));
    Resource::builder().with_attributes(missing.map(|(key, value)| KeyValue::new(key, value))).build()
}

fn pem(name: &str) -> Result<Option<Vec<u8>>, Failure> {
    let read = |path| std::fs::read(&path).map_err(|error| format!("OTEL_EXPORTER_OTLP_{name}: {path}: {error}"));
    Ok(setting(name).map(read).transpose()?)
}

fn grpc() -> Result<Otlp, Failure> {
    let builder = Otlp::builder().with_tonic().with_protocol(Protocol::Grpc);
    let secure = setting("ENDPOINT").is_some_and(|endpoint| match endpoint.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
        None => !is_true(setting("INSECURE")),
    });
    if !secure {
        return Ok(builder.build()?);
    }
    // Left to itself, the exporter trusts no root at all.
    let mut tls = match pem("CERTIFICATE")? {
        Some(roots) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(roots)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((certificate, key)) = pem("CLIENT_CERTIFICATE")?.zip(pem("CLIENT_KEY")?) {
        tls = tls.identity(Identity::from_pem(certificate, key));
    }
    Ok(builder.with_tls_config(tls).build()?)
}

fn http() -> Result<Otlp, Failure> {
    let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok()).filter(|millis| *millis > 0);
    let mut client = reqwest::blocking::Client::builder()
        .timeout(Duration::from_millis(timeout.unwrap_or(10_000)))
        // The headers may hold the collector's API key.
        .redirect(reqwest::redirect::Policy::none());
    if let Some(roots) = pem("CERTIFICATE")? {
        client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&roots)?);
    } else if setting("ENDPOINT").is_none_or(|endpoint| endpoint.starts_with("http://")) {
        // Plain HTTP needs no roots, and a small image may have none.
        client = client.tls_certs_only([]);
    }
    if let Some((certificate, key)) = pem("CLIENT_CERTIFICATE")?.zip(pem("CLIENT_KEY")?) {
        client = client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    // A blocking client may not be built on a runtime's thread.
    let client = std::thread::spawn(|| client.build()).join().map_err(|_| "cannot start the OTLP client")??;
    Ok(Otlp::builder().with_http().with_protocol(Protocol::HttpBinary).with_http_client(client).build()?)
}

/// Runs on the SDK's own thread, behind its bounded queue.
#[derive(Debug)]
struct Exporter {
    otlp: Otlp,
    complained: Mutex<Option<Instant>>,
}

impl SpanExporter for Exporter {
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        batch.retain(|span| span.attributes.iter().all(|attribute| attribute.key.as_str() != DISCARDED));
        while !batch.is_empty() {
            let (left, mut size) = (batch.len(), 0);
            let fits = |span: &&SpanData| {
                size += weight(span);
                size <= MAX_REQUEST
            };
            let rest = batch.split_off(batch.iter().take_while(fits).count().max(1));
            self.otlp
                .export(std::mem::replace(&mut batch, rest))
                .await
                .inspect_err(|error| self.failed(left, error))?;
        }
        Ok(())
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.otlp.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

impl Exporter {
    fn failed(&self, spans: usize, error: &dyn Error) {
        FAILED_SPANS.inc_by(spans as u64);
        let mut complained = self.complained.lock();
        if complained.is_none_or(|time| time.elapsed() >= COMPLAINT_INTERVAL) {
            *complained = Some(Instant::now());
            tracing::warn!(%error, "cannot export spans; check OTEL_EXPORTER_OTLP_ENDPOINT and its _PROTOCOL");
        }
    }
}

/// More than a span's size as protobuf.
fn weight(span: &SpanData) -> usize {
    let text = |attribute: &KeyValue| if let Value::String(text) = &attribute.value { text.as_str().len() } else { 0 };
    2048 + 32 * span.events.len() + span.attributes.iter().map(|attribute| 64 + text(attribute)).sum::<usize>()
}
