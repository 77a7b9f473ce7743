//! An OTLP receiver, for gRPC and for protobuf over HTTP.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use bytes::Bytes;
use http::HeaderMap;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1 as otlp;
use parking_lot::Mutex;
use prost::Message;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tonic::codec::CompressionEncoding;

use super::eventually;

/// Receives both protocols on one port.
pub(crate) struct Collector {
    pub(crate) address: SocketAddr,
    inbox: Inbox,
    _serving: AbortOnDropHandle<()>,
}

/// One request to the collector.
#[derive(Clone, Debug)]
pub(crate) struct Export {
    /// `grpc` or `http/protobuf`.
    pub(crate) protocol: &'static str,
    pub(crate) headers: HeaderMap,
    pub(crate) request: ExportTraceServiceRequest,
}

/// A span, with its ids in hex and its attributes as JSON objects.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) name: String,
    pub(crate) trace_id: String,
    pub(crate) span_id: String,
    pub(crate) parent_id: String,
    pub(crate) attributes: Value,
    pub(crate) resource: Value,
    /// Each event's name and attributes.
    pub(crate) events: Vec<(String, Value)>,
    pub(crate) raw: otlp::Span,
}

impl Collector {
    pub(crate) async fn start() -> Collector {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let inbox = Inbox::default();
        let grpc = TraceServiceServer::new(inbox.clone()).accept_compressed(CompressionEncoding::Gzip);
        let http = post(over_http).layer(DefaultBodyLimit::disable()).with_state(inbox.clone());
        let routes = tonic::service::Routes::new(grpc).into_axum_router().route("/v1/traces", http);
        let serving = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Collector { address, inbox, _serving: AbortOnDropHandle::new(serving) }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// For `Launch::envs`: export here without delay, over `grpc` or `http/protobuf`.
    pub(crate) fn env(&self, protocol: &str) -> [(&'static str, String); 3] {
        [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", self.url()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.to_owned()),
            ("OTEL_BSP_SCHEDULE_DELAY", "50".to_owned()),
        ]
    }

    pub(crate) fn exports(&self) -> Vec<Export> {
        self.inbox.0.lock().clone()
    }

    pub(crate) fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for group in self.exports().into_iter().flat_map(|export| export.request.resource_spans) {
            let resource = object(&group.resource.unwrap_or_default().attributes);
            spans.extend(group.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|raw| Span {
                name: raw.name.clone(),
                trace_id: hex(&raw.trace_id),
                span_id: hex(&raw.span_id),
                parent_id: hex(&raw.parent_span_id),
                attributes: object(&raw.attributes),
                resource: resource.clone(),
                events: raw.events.iter().map(|event| (event.name.clone(), object(&event.attributes))).collect(),
                raw,
            }));
        }
        spans
    }

    /// Waits for a span with this name.
    pub(crate) async fn span(&self, name: &str) -> Span {
        eventually(&format!("the span {name:?}"), async || self.spans().into_iter().find(|span| span.name == name))
            .await
    }
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Vec<Export>>>);

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        let (metadata, _, request) = request.into_parts();
        self.0.lock().push(Export { protocol: "grpc", headers: metadata.into_headers(), request });
        Ok(ExportTraceServiceResponse::default().into())
    }
}

async fn over_http(State(inbox): State<Inbox>, headers: HeaderMap, mut body: Bytes) {
    if headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
        body = plain.into();
    }
    let request = ExportTraceServiceRequest::decode(body).unwrap();
    inbox.0.lock().push(Export { protocol: "http/protobuf", headers, request });
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn object(pairs: &[KeyValue]) -> Value {
    pairs.iter().map(|pair| (pair.key.clone(), pair.value.as_ref().map_or(Value::Null, json))).collect()
}

fn json(value: &AnyValue) -> Value {
    match &value.value {
        Some(any_value::Value::StringValue(text)) => text.as_str().into(),
        Some(any_value::Value::BoolValue(flag)) => (*flag).into(),
        Some(any_value::Value::IntValue(number)) => (*number).into(),
        Some(any_value::Value::DoubleValue(number)) => (*number).into(),
        Some(any_value::Value::ArrayValue(array)) => array.values.iter().map(json).collect(),
        Some(any_value::Value::KvlistValue(list)) => object(&list.values),
        _ => Value::Null,
    }
}
