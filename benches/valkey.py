"""What durable work costs Valkey."""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench import DURABLE, Bench, installed
from contenders import Setup, exposed, new_site, running
from doors import CALLS, paced_streams
from processes import PATIENCE, free_port
from report import Report
from rounds import WARM_UP

STREAMS, TOKENS, TOKENS_A_SECOND = 200, 60, 20
# A whole number of renewals of the default lease, and of sweeps.
IDLE_SECONDS = 5

Costs = dict[str, float]


@dataclass(frozen=True)
class Valkey:
    port: int

    def used(self) -> Costs:
        """What the server has done since it started, by its own count."""
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as server, server.makefile("rb") as reply:
            server.sendall(b"INFO stats cpu commandstats\r\n")
            text = reply.read(int(reply.readline()[1:])).decode()
        info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
        scripts = [info.get(f"cmdstat_{command}", "calls=0") for command in ("eval", "evalsha")]
        return {
            "scripts": sum(int(stats.split(",")[0].removeprefix("calls=")) for stats in scripts),
            "commands, with those in scripts": int(info["total_commands_processed"]),
            "bytes in": int(info["total_net_input_bytes"]),
            "bytes out": int(info["total_net_output_bytes"]),
            "µs of Valkey's CPU": (float(info["used_cpu_sys"]) + float(info["used_cpu_user"])) * 1e6,
        }

    def cost_of(self, work: Callable[[], object]) -> Costs:
        before = self.used()
        work()
        return less(self.used(), before)


def less(costs: Costs, others: Costs, times: float = 1) -> Costs:
    return {key: value - others[key] * times for key, value in costs.items()}


def each(costs: Costs, count: float) -> Costs:
    return {key: value / count for key, value in costs.items()}


def measure(bench: Bench) -> dict[str, Costs]:
    with new_site(bench) as site:
        server = Valkey(free_port())
        durable = ["--appendonly", "yes", "--save", "", "--dir", str(site.folder)]
        address = ["--bind", "127.0.0.1", "--port", str(server.port)]
        site.beside("valkey", installed("valkey"), *address, *durable).listening(server.port)
        alone = server.cost_of(lambda: time.sleep(IDLE_SECONDS))
        journal = {"journal": {"valkey_url": f"redis://127.0.0.1:{server.port}"}}
        with running(bench, DURABLE, Setup(config=lambda agents: exposed(agents) | journal)) as gateway:
            gateway.load(WARM_UP)
            # The ledger stores the warm-up's spend within a second.
            time.sleep(1.1)
            idle = less(server.cost_of(lambda: time.sleep(IDLE_SECONDS)), alone)
            baton: list[float] = []
            calls, streams = CALLS | {"calls": 60}, paced_streams(STREAMS, tokens=TOKENS)
            call = server.cost_of(lambda: baton.append(gateway.load(calls).cpu)) | {"µs of Baton's CPU": baton[0] * 1e6}
            live = server.cost_of(lambda: baton.append(gateway.load(streams).cpu))
            live |= {"µs of Baton's CPU": baton[1] * 1e6}
    call = each(call, calls["callers"] * calls["calls"])
    # A stream is a short call and all its tokens but one.
    event = each(less(live, call, STREAMS), STREAMS * (TOKENS - 1))
    return {"an event": event, "a call": call, "an idle replica's second": each(idle, IDLE_SECONDS)}


def valkey(bench: Bench, report: Report) -> None:
    """what the A2A door costs Valkey with `appendonly yes`: 200 live streams, short calls, and a replica at rest"""
    results = [measure(bench) for _ in range(bench.rounds)]
    for work, costs in results[0].items():
        for key in costs:
            report.figure(f"{work}, {key}", [result[work][key] for result in results])
    cpu = {work: [result[work]["µs of Valkey's CPU"] for result in results] for work in results[0]}
    carried = [1e6 / TOKENS_A_SECOND / micros for micros in cpu["an event"]]
    report.figure(f"streams of {TOKENS_A_SECOND} tokens a second, on one core", carried)
    report.figure("calls a second, on one core", [1e6 / micros for micros in cpu["a call"]])
    report.figure("% of a core for 100 idle replicas", [micros / 100 for micros in cpu["an idle replica's second"]])
