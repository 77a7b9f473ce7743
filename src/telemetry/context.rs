//! W3C Trace Context, in and out.

use http::{HeaderMap, HeaderValue};
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

/// The headers that carry a trace. Of a delegation's headers only these go to another origin, since the rest are the
/// caller's, and may be its credentials.
pub(crate) const TRACE_HEADERS: [&str; 3] = ["traceparent", "tracestate", "baggage"];

/// The trace context that came with a request.
pub(crate) fn context_in(headers: &HeaderMap) -> Option<SpanContext> {
    let mut parents = headers.get_all("traceparent").iter();
    let (Some(parent), None) = (parents.next(), parents.next()) else { return None };
    let state: Vec<_> = headers.get_all("tracestate").iter().filter_map(|value| value.to_str().ok()).collect();
    let state = if state.is_empty() { None } else { state.join(",").parse().ok() };
    parse(parent.to_str().ok()?, state.unwrap_or_default())
}

/// The context that a `traceparent` value names.
pub(crate) fn parse_traceparent(traceparent: &str) -> Option<SpanContext> {
    parse(traceparent, TraceState::NONE)
}

/// The context of the `tracing` or OpenTelemetry span that the caller is in, for programs that use Baton as a library.
pub(crate) fn current_context() -> Option<SpanContext> {
    let valid = |context: Context| Some(context.span().span_context().clone()).filter(SpanContext::is_valid);
    valid(tracing::Span::current().context()).or_else(|| valid(Context::current()))
}

fn parse(traceparent: &str, state: TraceState) -> Option<SpanContext> {
    let mut fields = traceparent.trim().split('-');
    let mut hex = |digits| {
        let field = fields.next()?;
        let holds = field.len() == digits && field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(field, 16).ok().filter(|_| holds)
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // A later version may add fields.
    if version == 0xff || (version == 0 && fields.next().is_some()) {
        return None;
    }
    let flags = TraceFlags::new(flags as u8) & TraceFlags::SAMPLED;
    Some(SpanContext::new(trace.into(), (span as u64).into(), flags, true, state)).filter(SpanContext::is_valid)
}

/// A new trace, for when no tracer made one. It is marked as sampled, or agents would stop recording their own spans.
pub(super) fn fresh() -> SpanContext {
    let trace = TraceId::from(Uuid::new_v4().as_u128());
    let span = SpanId::from(Uuid::new_v4().as_u64_pair().1);
    SpanContext::new(trace, span, TraceFlags::SAMPLED, false, TraceState::NONE)
}

pub(super) fn traceparent(context: &SpanContext) -> String {
    format!("00-{}-{}-0{}", context.trace_id(), context.span_id(), u8::from(context.is_sampled()))
}

pub(crate) fn inject(context: &SpanContext, headers: &mut HeaderMap) {
    for (name, value) in [("traceparent", traceparent(context)), ("tracestate", context.trace_state().header())] {
        match HeaderValue::try_from(value) {
            Ok(value) if !value.is_empty() => headers.insert(name, value),
            _ => headers.remove(name),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";

    #[test]
    fn context_passes_through_unchanged() {
        let mut headers = HeaderMap::new();
        headers.insert("traceparent", PARENT.parse().unwrap());
        headers.append("tracestate", "a=1".parse().unwrap());
        headers.append("tracestate", "b=2".parse().unwrap());
        let mut out = HeaderMap::new();
        inject(&context_in(&headers).unwrap(), &mut out);
        assert_eq!([&out["traceparent"], &out["tracestate"]], [PARENT, "a=1,b=2"]);
    }

    #[test]
    fn malformed_traceparent_names_nothing() {
        let zeros = PARENT.replace("00ad6b7169203331", "0000000000000000");
        for bad in
            ["", &PARENT[1..], &PARENT.to_uppercase(), &format!("{PARENT}-x"), &format!("ff{}", &PARENT[2..]), &zeros]
        {
            assert_eq!(parse_traceparent(bad), None, "{bad}");
        }
        assert!(parse_traceparent(&format!("01{}-more", &PARENT[2..])).is_some());
    }
}
