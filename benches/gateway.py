"""A running contender: loading it, and reading what that cost."""

import json
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from bench import Bench, Contender
from processes import PATIENCE, Failed, Process, started

# The fields of `Plan` in rig/src/bin/load/main.rs.
Plan = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """What one load saw, and what it cost the gateway. Delays are in microseconds."""

    calls: int
    seconds: float
    most_open: int
    delay_p50: int
    delay_p99: int
    delay_max: int
    cpu: float
    most_memory: int


@dataclass(frozen=True)
class Gateway:
    """A running contender, with agents of its own."""

    bench: Bench
    contender: Contender
    process: Process
    # The port for each door.
    ports: dict[str, int]
    agent_ports: list[int]

    def load(self, plan: Plan) -> Run:
        return self.loads([plan])[0]

    def loads(self, plans: list[Plan]) -> list[Run]:
        """Runs the plans side by side."""
        with ExitStack() as stack:
            cpu, memory, loads = self.process.cpu(), 0, []
            for index, plan in enumerate(plans):
                command = [str(self.bench.rig / "load"), json.dumps(self.addressed(plan))]
                log = self.process.log.with_name(f"load-{index}.log")
                loads.append(stack.enter_context(started(command, self.bench.other_cpus, log)))
            deadline = time.monotonic() + PATIENCE + max(plan.get("seconds", 0) for plan in plans)
            while None in (codes := [load.popen.poll() for load in loads]) and not any(codes):
                if time.monotonic() > deadline:
                    raise Failed(f"did not finish {[plans[at] for at, code in enumerate(codes) if code is None]}")
                memory = max(memory, self.process.memory())
                time.sleep(0.05)
            for plan, load, code in zip(plans, loads, codes, strict=True):
                if code:
                    raise Failed(f"{plan}: {load.log.read_text().strip()}")
            cpu = self.process.cpu() - cpu
            return [Run(**json.loads(load.log.read_text()), cpu=cpu, most_memory=memory) for load in loads]

    def addressed(self, plan: Plan) -> Plan:
        door = plan.get("door", self.contender.door)
        # LiteLLM has Baton's path for A2A. The agent's own is the root.
        path = None if self.contender.program in ("baton", "litellm") else "/"
        where = {"door": None if door == "grpc" else door, "port": self.ports[door], "path": path}
        return {"callers": 1, "calls": 1, **plan, **where}

    def agent_stats(self, name: str) -> list[int]:
        return [json.loads(get(port, "/stats"))[name] for port in self.agent_ports]

    def metric(self, name: str, label: str = "") -> int:
        """The sum of one of Baton's metrics, over the series that have this among their labels."""
        lines = [line for line in get(self.ports["http"], "/metrics").splitlines() if label in line]
        return sum(int(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))


def get(port: int, path: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as response:
        return str(response.read().decode())
