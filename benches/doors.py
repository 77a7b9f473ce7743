"""What each door costs, beside the peers. A scenario's docstring is its heading in the report."""

from dataclasses import replace

from bench import BATON, DOORS, DURABLE, LITELLM, NGINX, PYTHON, RUST, Bench, Contender
from contenders import PLAIN, Setup
from gateway import Gateway, Plan
from processes import Failed
from report import Report, ratios
from rounds import rounds

KIB, MIB = 1 << 10, 1 << 20
BURST: Plan = {"script": {"tokens": 2000}, "callers": 16, "calls": 8}
CALLS: Plan = {"script": {"tokens": 1}, "callers": 16, "calls": 750}

# The most that a door may cost over a peer, or `None` where the ratio is only shown.
Limits = dict[Contender, dict[str, float | None]]
EVERY_DOOR: dict[str, float | None] = dict.fromkeys(DOORS)


def paced_streams(streams: int, **script: int) -> Plan:
    # The ramp is no multiple of the gap, so that the streams' tokens do not fall together.
    return {"script": {"tokens": 100, "gap_ms": 50, **script}, "callers": streams, "ramp_ms": 487}


def compare_cpu(
    bench: Bench,
    report: Report,
    unit: str,
    plan: Plan,
    less: dict[Contender, Plan],
    limits: Limits,
    setup: Setup = PLAIN,
) -> None:
    """Those in `less` cannot carry the others' load, so they get less of the same."""

    def measure(gateway: Gateway) -> float:
        run = gateway.load(plan | less.get(gateway.contender, {}))
        return run.cpu * 1e6 / run.calls / (int(plan["script"]["tokens"]) if unit == "event" else 1)

    costs = rounds(bench, report, bench.chosen(*limits), measure, setup)
    for contender, values in costs.items():
        report.figure(f"{contender}, µs per {unit}", values)
    for peer, by_door in limits.items():
        for door, limit in by_door.items():
            if (ours := Contender("baton", door)) in costs and peer in costs:
                label, values = f"{ours} / {peer}, per {unit}", ratios(costs[ours], costs[peer])
                if limit is None:
                    report.figure(label, values)
                else:
                    report.at_most(label, values, limit)


def burst(bench: Bench, report: Report) -> None:
    """CPU per event, 16 streams of 2,000 tokens with no pause"""
    less = dict.fromkeys((PYTHON, LITELLM), {"callers": 4, "calls": 1})
    limits: Limits = {
        RUST: {"grpc": 1 / 3},
        NGINX: {"grpc": None},
        PYTHON: {"grpc": 1 / 20},
        LITELLM: dict.fromkeys(DOORS, 1 / 100),
    }
    compare_cpu(bench, report, "event", BURST, less, limits)


def paced(bench: Bench, report: Report) -> None:
    """CPU per event, 1,000 streams at 20 tokens a second"""
    limits: Limits = {
        NGINX: {**dict.fromkeys(DOORS, 1.25), "a2a": 1.8, "mcp": None},
        RUST: {"grpc": None},
        PYTHON: {"grpc": 1 / 20},
    }
    compare_cpu(bench, report, "event", paced_streams(1000), {PYTHON: {"callers": 50}}, limits)


def calls(bench: Bench, report: Report) -> None:
    """CPU per short call, 16 callers, an answer of one token"""
    less = {DURABLE: {"calls": 250}, PYTHON: {"calls": 30}, LITELLM: {"calls": 6}}
    limits: Limits = {
        RUST: {"grpc": 1.2},
        NGINX: {**EVERY_DOOR, "a2a": 6},
        PYTHON: {"grpc": 1 / 20},
        LITELLM: dict.fromkeys(DOORS, 1 / 100),
    }
    compare_cpu(bench, report, "call", CALLS, less, limits)


def tls(bench: Bench, report: Report) -> None:
    """CPU with TLS toward the agent: 500 streams at 20 tokens a second, each with its handshake, then short calls"""
    # The door makes no difference to what TLS costs, so the first stands for all.
    bench, setup = replace(bench, doors=bench.doors[:1]), Setup(tls=True)
    compare_cpu(bench, report, "event", paced_streams(500, tokens=60), {}, {NGINX: EVERY_DOOR}, setup)
    compare_cpu(bench, report, "call", CALLS | {"calls": 250}, {}, {NGINX: EVERY_DOOR}, setup)


def memory(bench: Bench, report: Report) -> None:
    """resident memory, idle and with 5,000 open streams, in one round"""

    def measure(gateway: Gateway) -> tuple[float, float]:
        streams, idle = 500 if gateway.contender == PYTHON else 5000, gateway.process.memory()
        run = gateway.load({"script": {"tokens": 5, "gap_ms": 1000}, "callers": streams, "ramp_ms": 2500})
        if run.most_open < streams:
            raise Failed(f"only {run.most_open} of {streams} streams were open at once")
        return idle / MIB, (run.most_memory - idle) / streams / KIB

    sizes = rounds(replace(bench, rounds=1), report, bench.chosen(RUST, PYTHON, NGINX), measure)
    for contender, [(idle, _)] in sizes.items():
        if contender == BATON:
            report.at_most(f"{contender}, idle, MiB", [idle], 20)
        else:
            report.figure(f"{contender}, idle, MiB", [idle])
    for contender, [(_, each)] in sizes.items():
        if contender.program == "baton":
            report.at_most(f"{contender}, KiB per stream", [each], 35)
        else:
            report.figure(f"{contender}, KiB per stream", [each])
