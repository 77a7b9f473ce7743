//! Prometheus metrics. Every label's values are a fixed set, or capped.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use opentelemetry::trace::SpanContext;
use parking_lot::{Mutex, RwLock};
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::exemplar::HistogramWithExemplars;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

use super::cut;
use super::spans::MAX_NAME;
use super::spend::SpendMetrics;
use crate::error::Reason;
use crate::proto::{Outcome, State};

const MAX_AGENTS: usize = 1024;
const MAX_TOOLS_PER_AGENT: usize = 100;
const MAX_SOURCES_PER_AGENT: usize = 256;
/// Stands for every value past a cap. No agent or caller can have this name.
pub(super) const OTHER: &str = "_other";

const SECONDS: [f64; 16] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 900., 3600.];

/// The outcomes whose series start at zero: an agent's verdicts, and the usual ways for a handoff to break.
const VERDICTS: [State; 6] =
    [State::Completed, State::Failed, State::Rejected, State::Canceled, State::InputRequired, State::AuthRequired];
const BREAKS: [Reason; 8] = [
    Reason::AgentUnreachable,
    Reason::AgentUnavailable,
    Reason::AgentRateLimited,
    Reason::AgentError,
    Reason::BadReply,
    Reason::StreamBroken,
    Reason::DeliveryUnknown,
    Reason::DeadlineExceeded,
];

/// These two belong to the process, as its log and its exporter do.
pub(super) static DROPPED_LOG_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);
pub(super) static DROPPED_AUDIT_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);
pub(super) static FAILED_SPANS: LazyLock<Counter> = LazyLock::new(Counter::default);

pub(super) type Labels<const N: usize> = [(&'static str, String); N];
type Histogram = HistogramWithExemplars<Labels<1>>;
type Histograms<const N: usize> = Family<Labels<N>, Histogram>;
type Counters<const N: usize> = Family<Labels<N>, Counter>;

pub(super) fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels<N> {
    pairs.map(|(key, value)| (key, value.to_owned()))
}

pub(super) fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn histograms<const N: usize>() -> Histograms<N> {
    Family::new_with_constructor(|| Histogram::new(SECONDS.into_iter()))
}

fn observe(histogram: &Histogram, time: Duration, trace: &SpanContext) {
    let exemplar = trace.is_sampled().then(|| [("trace_id", trace.trace_id().to_string())]);
    histogram.observe(time.as_secs_f64(), exemplar, Some(SystemTime::now()));
}

pub(super) struct Metrics {
    registry: Registry,
    families: Arc<Families>,
    agents: RwLock<HashMap<String, Arc<AgentMetrics>>>,
    refusals: Counters<2>,
    reloads: Counters<1>,
    kept: Counters<1>,
    last_reload_ok: Gauge,
    pub(super) journal_up: Gauge,
    pub(super) spend: SpendMetrics,
    tasks: Gauge,
}

struct Families {
    started: Counters<3>,
    ended: Counters<3>,
    in_flight: Family<Labels<1>, Gauge>,
    duration: Histograms<1>,
    first_text: Histograms<1>,
    tool_calls: Counters<3>,
    tool_duration: Histograms<2>,
    events: Counters<1>,
    skipped: Counters<1>,
    resumes: Counters<1>,
    push_wakeups: Counters<1>,
    takeovers: Counters<1>,
    remote_cancels: Counters<2>,
    questions: Counters<2>,
    tokens: Counters<2>,
}

impl Metrics {
    pub(super) fn new() -> Metrics {
        let mut registry = Registry::with_prefix("baton");
        let r = &mut registry;
        let families = Arc::new(Families {
            started: add(r, "handoffs_started", "Handoffs begun, by who asked", Family::default()),
            ended: add(r, "handoffs", "Handoffs that reached an outcome", Family::default()),
            in_flight: add(r, "handoffs_in_flight", "Handoffs with no outcome yet", Family::default()),
            duration: add(r, "handoff_duration_seconds", "Time to the outcome", histograms()),
            first_text: add(r, "time_to_first_text_seconds", "Time to the first text", histograms()),
            tool_calls: add(r, "tool_calls", "Tool calls that agents reported", Family::default()),
            tool_duration: add(r, "tool_call_duration_seconds", "Time from a tool call to its result", histograms()),
            events: add(r, "events", "Events given to callers and the journal", Family::default()),
            skipped: add(r, "skipped_events", "Events from agents that could not be read", Family::default()),
            resumes: add(r, "resumes", "Broken streams that were resumed", Family::default()),
            push_wakeups: add(r, "push_wakeups", "Fetches of a task after a push notification", Family::default()),
            takeovers: add(r, "takeovers", "Handoffs taken over after a restart or from a replica", Family::default()),
            questions: add(r, "closed_questions", "Questions that were closed", Family::default()),
            remote_cancels: add(r, "remote_cancels", "Cancels of agents' tasks, once settled", Family::default()),
            tokens: add(r, "tokens", "Model tokens that agents reported", Family::default()),
        });
        let spend = SpendMetrics::new(r);
        let refusals = add(r, "refusals", "Requests turned away before a handoff began", Family::default());
        let reloads: Counters<1> = add(r, "config_reloads", "Changes of the config file", Family::default());
        let kept = add(r, "attached_kept", "Attached delegations copied to the durable store", Family::default());
        let last_reload_ok: Gauge =
            add(r, "config_last_reload_successful", "0 while a change is refused", Gauge::default());
        let tasks = add(r, "runtime_tasks", "Live tasks in the async runtime", Gauge::default());
        add(r, "dropped_log_lines", "Log lines lost to a slow standard error", DROPPED_LOG_LINES.clone());
        add(r, "dropped_audit_lines", "Those of them that were audit lines", DROPPED_AUDIT_LINES.clone());
        add(r, "failed_spans", "Spans that the collector did not take", FAILED_SPANS.clone());
        r.register("build", "The running version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        let journal_up: Gauge = add(r, "journal_up", "0 while the durable store cannot be used", Gauge::default());
        journal_up.set(1);
        last_reload_ok.set(1);
        // `increase` misses the first count of a series that did not start at zero.
        for result in ["ok", "error"] {
            reloads.get_or_create_owned(&labels([("result", result)]));
        }
        Metrics {
            registry,
            families,
            agents: RwLock::default(),
            refusals,
            reloads,
            kept,
            last_reload_ok,
            journal_up,
            spend,
            tasks,
        }
    }

    pub(super) fn agent(&self, name: &str) -> Arc<AgentMetrics> {
        if let Some(agent) = self.agents.read().get(name) {
            return agent.clone();
        }
        let mut agents = self.agents.write();
        let name = if agents.len() < MAX_AGENTS { name } else { OTHER };
        agents.entry(name.to_owned()).or_insert_with(|| Arc::new(AgentMetrics::new(name, &self.families))).clone()
    }

    pub(super) fn refused(&self, agent: &str, reason: Reason) {
        self.refusals.get_or_create(&labels([("agent", agent), ("reason", reason.name())])).inc();
    }

    pub(super) fn attached_kept(&self, is_kept: bool) {
        self.kept.get_or_create(&labels([("result", if is_kept { "kept" } else { "lost" })])).inc();
    }

    pub(super) fn reloaded(&self, ok: bool) {
        self.reloads.get_or_create(&labels([("result", if ok { "ok" } else { "error" })])).inc();
        self.last_reload_ok.set(ok.into());
    }

    pub(super) fn render(&self, more: &Registry) -> String {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.tasks.set(runtime.metrics().num_alive_tasks() as i64);
        }
        let mut out = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut out, &self.registry).and(text::encode(&mut out, more));
        out
    }
}

/// One agent's series, looked up once so that counting an event is one atomic add.
pub(super) struct AgentMetrics {
    name: String,
    families: Arc<Families>,
    pub(super) in_flight: Gauge,
    pub(super) events: Counter,
    pub(super) resumes: Counter,
    pub(super) push_wakeups: Counter,
    pub(super) takeovers: Counter,
    pub(super) confirmed_cancels: Counter,
    pub(super) failed_cancels: Counter,
    skipped: Counter,
    duration: Histogram,
    first_text: Histogram,
    sources: Mutex<HashSet<Labels<3>>>,
    tools: Mutex<HashSet<String>>,
}

impl AgentMetrics {
    fn new(name: &str, families: &Arc<Families>) -> AgentMetrics {
        let agent = labels([("agent", name)]);
        // `increase` misses the first count of a series that did not start at zero, and a failure may be the only one.
        let verdicts = VERDICTS.map(|state| (state, ""));
        for (state, reason) in verdicts.into_iter().chain(BREAKS.map(|reason| (State::Failed, reason.name()))) {
            families.ended.get_or_create_owned(&labels([
                ("agent", name),
                ("state", state.label()),
                ("reason", reason),
            ]));
        }
        let cancels = |result| labels([("agent", name), ("result", result)]);
        AgentMetrics {
            name: name.to_owned(),
            families: families.clone(),
            in_flight: families.in_flight.get_or_create_owned(&agent),
            events: families.events.get_or_create_owned(&agent),
            resumes: families.resumes.get_or_create_owned(&agent),
            push_wakeups: families.push_wakeups.get_or_create_owned(&agent),
            takeovers: families.takeovers.get_or_create_owned(&agent),
            confirmed_cancels: families.remote_cancels.get_or_create_owned(&cancels("confirmed")),
            failed_cancels: families.remote_cancels.get_or_create_owned(&cancels("failed")),
            skipped: families.skipped.get_or_create_owned(&agent),
            duration: families.duration.get_or_create_owned(&agent),
            first_text: families.first_text.get_or_create_owned(&agent),
            sources: Mutex::default(),
            tools: Mutex::default(),
        }
    }

    pub(super) fn started(&self, caller: &str, parent_agent: &str) {
        let source = |caller, parent| labels([("agent", &self.name), ("caller", caller), ("parent_agent", parent)]);
        let named = source(caller, parent_agent);
        let kept = admit(&mut self.sources.lock(), &named, MAX_SOURCES_PER_AGENT);
        self.families.started.get_or_create(&if kept { named } else { source(OTHER, OTHER) }).inc();
    }

    pub(super) fn question_closed(&self, result: &str) {
        self.families.questions.get_or_create(&labels([("agent", &self.name), ("result", result)])).inc();
    }

    pub(super) fn first_text(&self, after: Duration, trace: &SpanContext) {
        observe(&self.first_text, after, trace);
    }

    pub(super) fn ended(&self, outcome: &Outcome, reason: &str, after: Option<Duration>, trace: &SpanContext) {
        let (agent, families) = (("agent", self.name.as_str()), &self.families);
        families.ended.get_or_create(&labels([agent, ("state", outcome.state().label()), ("reason", reason)])).inc();
        if let Some(after) = after {
            observe(&self.duration, after, trace);
        }
        self.skipped.inc_by(outcome.skipped_events.into());
        if let Some(usage) = &outcome.usage {
            for (kind, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
                families.tokens.get_or_create(&labels([agent, ("type", kind)])).inc_by(count.into());
            }
        }
    }

    pub(super) fn tool_call(&self, tool: &str, result: &str, took: Option<Duration>, trace: &SpanContext) {
        let tool = cut(tool, MAX_NAME).replace(char::is_control, " ");
        let kept = admit(&mut self.tools.lock(), &tool, MAX_TOOLS_PER_AGENT);
        let (agent, tool) = (("agent", self.name.as_str()), ("tool", if kept { &tool } else { OTHER }));
        self.families.tool_calls.get_or_create(&labels([agent, tool, ("result", result)])).inc();
        if let Some(took) = took {
            observe(&self.families.tool_duration.get_or_create(&labels([agent, tool])), took, trace);
        }
    }
}

/// Whether `value` is among the first `cap` that were seen.
pub(super) fn admit<T: Clone + Eq + std::hash::Hash>(seen: &mut HashSet<T>, value: &T, cap: usize) -> bool {
    seen.contains(value) || (seen.len() < cap && seen.insert(value.clone()))
}
