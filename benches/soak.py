"""Every kind of work at once, for long enough to show a leak."""

import math
import time

from bench import BATON, DOORS, Bench
from contenders import Config, Setup, running
from gateway import Gateway, Plan
from report import Report

KIB, MIB = 1 << 10, 1 << 20
# Longer than idle connections are kept, and than the allocator holds on to freed memory.
REST_SECONDS = 12
THRIFTY_KEY = "the-soak-has-no-secrets"

MIXED: list[Plan] = [
    {"script": {"tokens": 1, "spends": 10}, "callers": 8, "every_ms": 20},
    {"script": {"tokens": 40, "gap_ms": 50}, "callers": 100, "every_ms": 2000},
    {"script": {"tokens": 2000}, "callers": 2, "every_ms": 200},
    {"script": {"tokens": 10, "lanes": 20}, "callers": 2, "every_ms": 100},
    {"script": {"tokens": 50}, "callers": 2, "every_ms": 50, "detach": True},
    {"script": {"tokens": 1000, "gap_ms": 20}, "callers": 10, "every_ms": 120, "leave_after_ms": 100},
    {"script": {"tokens": 100 * KIB, "padding": KIB}, "every_ms": 2000, "leave_after_ms": 2000},
    *({"script": {"tokens": 20, "fault": it}, "callers": 4, "every_ms": 100} for it in ("cut", "error", "garbage")),
    *({"script": {"tokens": 20}, "callers": 2, "every_ms": 200, "door": it} for it in DOORS if it != "grpc"),
    *(
        {"script": {"tokens": 20}, "callers": 2, "every_ms": 200, "question": it}
        for it in ("answered", "awaited", "withdrawn")
    ),
    {"agent": "hasty", "callers": 20, "every_ms": 3000, "question": "expired"},
    {"script": {"tokens": 1000, "gap_ms": 20, "spends": 500}, "callers": 2, "every_ms": 200, "budget_tokens": 100},
    {"script": {"tokens": 5, "spends": 100}, "every_ms": 100, "key": THRIFTY_KEY, "may_be_refused": True},
]


def config(agents: list[Config]) -> Config:
    replicated = {"endpoints": [agent | {"weight": at + 1} for at, agent in enumerate(agents)], "price": {"input": 2.5}}
    return {
        "agents": {"bench": replicated | {"expose": True}, "hasty": replicated | {"question_timeout": "1s"}},
        "callers": {
            "app": {"agents": ["*"], "loopback": True, "budget": {"cost": 1000, "per": "1m"}},
            "thrifty": {"agents": ["bench"], "api_keys": [THRIFTY_KEY], "budget": {"tokens": 200, "per": "10s"}},
        },
        # Small enough for retention to be at work for most of the soak.
        "journal": {"retention_size": "64MiB"},
    }


def at_rate(plan: Plan, rate: float) -> Plan:
    callers = math.ceil(plan.get("callers", 1) * rate)
    every_ms = round(plan["every_ms"] * callers / plan.get("callers", 1) / rate)
    return plan | {"callers": callers, "every_ms": every_ms, "ramp_ms": every_ms}


def level_at_rest(gateway: Gateway) -> tuple[float, int, int]:
    time.sleep(REST_SECONDS)
    return gateway.process.memory() / MIB, gateway.metric("baton_runtime_tasks"), gateway.process.descriptors()


def soak(bench: Bench, report: Report) -> None:
    """mixed load on three endpoints; Baton at rest after its first tenth, and after all of it"""

    def run_tenth(tenth: int) -> None:
        with report.attempt(f"tenth {tenth}"):
            seconds = bench.soak_seconds / 10
            runs = gateway.loads([at_rate(plan, bench.soak_rate) | {"seconds": seconds} for plan in MIXED])
            used = f"{runs[0].cpu:.1f} s of CPU, at most {runs[0].most_memory / MIB:.0f} MiB"
            report.figure(f"calls in tenth {tenth}, of {seconds:g} s", [sum(run.calls for run in runs)], used)

    with running(bench, BATON, Setup(agents=3, config=config)) as gateway:
        # The first tenth fills the journal to its budget, which is no leak.
        run_tenth(1)
        before = level_at_rest(gateway)
        for tenth in range(2, 11):
            run_tenth(tenth)
        after = level_at_rest(gateway)
        for label, first, last, slack in zip(("MiB", "tasks", "descriptors"), before, after, (1.1, 1, 1), strict=True):
            report.figure(f"{label}, before", [first])
            report.at_most(f"{label}, after", [last], first * slack)
        left = {
            "streams left open at the agent": sum(gateway.agent_stats("open")),
            "tasks left waiting at the agent": sum(gateway.agent_stats("waiting")),
            "questions left open": gateway.metric("baton_open_questions"),
            "handoffs left in flight": gateway.metric("baton_handoffs_in_flight"),
        }
        for label, count in left.items():
            report.at_most(label, [count], 0)
        exercised = {
            "tasks at the least used endpoint": min(gateway.agent_stats("tasks")),
            "cancels that reached the agent": sum(gateway.agent_stats("cancels")),
            "streams resumed": gateway.metric("baton_resumes_total"),
            **{
                f"questions {result}": gateway.metric("baton_closed_questions_total", f'"{result}"')
                for result in ("answered", "withdrawn", "expired")
            },
            "calls stopped by their own budget": gateway.metric("baton_handoffs_total", "BUDGET_EXCEEDED"),
            "calls refused by their caller's budget": gateway.metric("baton_refusals_total", "BUDGET_EXCEEDED"),
        }
        for label, count in exercised.items():
            report.at_least(label, [count], 1)
