"""The scenarios by name, and those that are about the engine and no one door.

A scenario's docstring is its heading in the report.
"""

from collections.abc import Callable

from bench import BATON, DIRECT, NGINX, RUST, Bench
from contenders import running
from doors import BURST, KIB, MIB, burst, calls, memory, paced, paced_streams, tls
from gateway import Gateway, Plan
from payloads import measure as measure_payloads
from report import Report, ratios
from rounds import WARM_UP, rounds
from soak import soak
from turns import turns
from valkey import valkey


def delay(bench: Bench, report: Report) -> None:
    """delay from the agent to the caller, 500 streams at 20 tokens a second"""
    plan = paced_streams(500, stamped=True)
    runs = rounds(bench, report, (DIRECT, BATON, NGINX, RUST), lambda gateway: gateway.load(plan))
    added = {}
    for name, mine in runs.items():
        report.figure(f"{name}, p50, µs", [run.delay_p50 for run in mine])
        report.figure(f"{name}, p99, µs", [run.delay_p99 for run in mine])
        # Noise can make a gateway seem to add nothing, and a ratio needs something to divide by.
        added[name] = [max(run.delay_p99 - base.delay_p99, 1) for run, base in zip(mine, runs[DIRECT], strict=False)]
    report.at_most("added at p99, Baton / nginx", ratios(added[BATON], added[NGINX]), 2)

    lone: Plan = {"script": {"tokens": 20, "gap_ms": 50, "stamped": True}}
    alone = rounds(bench, report, [BATON], lambda gateway: gateway.load(lone))[BATON]
    # A token that waited for the next would take 50 ms, and one that waited for a timer at least 1 ms.
    report.at_most("Baton, one stream, p50, µs", [run.delay_p50 for run in alone], 1000)


def detached(bench: Bench, report: Report) -> None:
    """events a second in bursts, attached and on SQLite"""

    def measure(gateway: Gateway) -> list[float]:
        gateway.load(WARM_UP | {"detach": True})
        runs = [gateway.load(BURST | {"detach": detach}) for detach in (False, True)]
        return [run.calls * BURST["script"]["tokens"] / run.seconds for run in runs]

    attached, stored = zip(*rounds(bench, report, [BATON], measure)[BATON], strict=True)
    report.figure("attached", attached)
    report.figure("detached", stored)
    report.at_least("detached / attached", ratios(stored, attached), 0.5)


GROWING: dict[str, Callable[[int], Plan]] = {
    "20,000 events": lambda n: {"script": {"tokens": 20_000 * n}, "calls": 3},
    "2 MiB of answer, in 1 KiB chunks": lambda n: {"script": {"tokens": 2048 * n, "padding": KIB}, "calls": 3},
    "2 MiB of answer, in one event": lambda n: {"script": {"tokens": 1, "padding": 2 * MIB * n}, "calls": 3},
    "400 lanes": lambda n: {"script": {"tokens": 1, "lanes": 400 * n}, "calls": 5},
    "800 delegations in memory": lambda n: {"script": {"tokens": 1}, "callers": 8, "calls": 100 * n, "list": True},
    "400 delegations on SQLite": lambda n: {
        "script": {"tokens": 1},
        "callers": 8,
        "calls": 50 * n,
        "detach": True,
        "list": True,
    },
}


def growth(bench: Bench, report: Report) -> None:
    """Baton's CPU for ten times the work, over its CPU for the work named"""

    def cpu(plan: Plan) -> float:
        with running(bench, BATON) as gateway:
            gateway.load(WARM_UP | {"detach": plan.get("detach", False)})
            return gateway.load(plan).cpu

    for label, plan in GROWING.items():
        report.at_most(label, [cpu(plan(10)) / cpu(plan(1)) for _ in range(bench.rounds)], 12)


def stalled(bench: Bench, report: Report) -> None:
    """Baton's memory for 10 callers that stop reading for 2 s"""

    def growth_for(mebibytes: int) -> list[float]:
        def measure(gateway: Gateway) -> float:
            idle, script = gateway.process.memory(), {"tokens": mebibytes * KIB, "padding": KIB}
            run = gateway.load({"script": script, "callers": 10, "leave_after_ms": 2000})
            return (run.most_memory - idle) / MIB

        sizes = rounds(bench, report, [BATON], measure)[BATON]
        report.figure(f"MiB, when each is offered {mebibytes:,} MiB", sizes)
        return sizes

    small, large = growth_for(100), growth_for(1000)
    report.at_most("ten times the offer", ratios(large, small), 1.25)


def payloads(bench: Bench, report: Report) -> None:
    """Baton's peak memory under large payloads and stalled clients, and its CPU for ten times the size"""
    measure_payloads(bench.baton, report, bench.rounds)


DEFAULT = (burst, paced, calls, memory, turns, valkey, tls, detached)
SCENARIOS = {it.__name__: it for it in (*DEFAULT, delay, growth, stalled, payloads, soak)}
