"""The contenders, the agent behind them, and the load in front."""

import json
import socket
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import PATIENCE, Failed, Process, started

HERE = Path(__file__).resolve().parent
BATON, RUST, PYTHON, NGINX = ALL = ("Baton", "Rust SDK", "Python SDK", "nginx")
DIRECT = "no gateway"

# The fields of `Plan` in rig/src/bin/load/main.rs.
Plan = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    """The programs, and how they are run."""

    baton: Path
    rig: Path
    python: Path
    nginx: Path
    gateway_cpus: list[int]
    other_cpus: list[int]
    rounds: int
    soak_seconds: float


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
    """A running contender, with an agent of its own."""

    bench: Bench
    name: str
    process: Process
    port: int
    agent_port: int
    http_port: int

    def load(self, plan: Plan) -> Run:
        return self.loads([plan])[0]

    def loads(self, plans: list[Plan]) -> list[Run]:
        """Runs the plans side by side."""
        with ExitStack() as stack:
            cpu, memory, loads = self.process.cpu(), 0, []
            for index, plan in enumerate(plans):
                plan = {"callers": 1, "calls": 1, "port": self.port, "sse": self.name in (NGINX, DIRECT), **plan}
                command = [str(self.bench.rig / "load"), json.dumps(plan)]
                log = self.process.log.with_name(f"load-{index}.log")
                loads.append(stack.enter_context(started(command, self.bench.other_cpus, log)))
            deadline = time.monotonic() + PATIENCE + max(plan.get("seconds", 0) for plan in plans)
            while None in (codes := [load.popen.poll() for load in loads]) and not any(codes):
                if time.monotonic() > deadline:
                    raise Failed(f"{self.name} did not finish {plans}")
                memory = max(memory, self.process.memory())
                time.sleep(0.05)
            for plan, load, code in zip(plans, loads, codes, strict=True):
                if code:
                    raise Failed(f"{self.name} failed {plan}: {load.log.read_text()}")
            cpu = self.process.cpu() - cpu
            return [Run(**json.loads(load.log.read_text()), cpu=cpu, most_memory=memory) for load in loads]

    def agent_stat(self, name: str) -> int:
        return int(json.loads(get(self.agent_port, "/stats"))[name])

    def metric(self, name: str) -> int:
        """The sum of one of Baton's metrics over its labels."""
        lines = get(self.http_port, "/metrics").splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))


def get(port: int, path: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as response:
        return str(response.read().decode())


@contextmanager
def running(bench: Bench, name: str) -> Iterator[Gateway]:
    """Starts an agent and a contender afresh."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="baton-bench-")))

        def start(*command: str | Path, **env: str) -> Process:
            return stack.enter_context(started(command, bench.gateway_cpus, folder / f"{name}.log", env))

        agent = stack.enter_context(started([bench.rig / "agent"], bench.other_cpus, folder / "agent.log"))
        agent_port, http_port = port_of(agent), 0
        url = f"http://127.0.0.1:{agent_port}"
        if name == BATON:
            listen = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
            flags = [*listen, "--agent", f"bench={url}", "--state-dir", str(folder / "state")]
            process = start(bench.baton, "serve", *flags, OTEL_EXPORTER_OTLP_ENDPOINT=url)
            port, http_port = (int(process.printed(rf'"{door}":"[\d.]+:(\d+)"')[1]) for door in ("grpc", "http"))
        elif name == RUST:
            process = start(bench.rig / "bridge", url)
            port = port_of(process)
        elif name == PYTHON:
            process = start(bench.python, HERE / "bridge.py", url, PYTHONPATH=str(HERE.parent / "proto"))
            port = port_of(process)
        elif name == NGINX:
            port = write_nginx_config(folder / "nginx.conf", agent_port, len(bench.gateway_cpus))
            process = start(bench.nginx, "-e", "stderr", "-p", folder, "-c", "nginx.conf")
            process.until(lambda: len(process.pids()) > len(bench.gateway_cpus))
        else:
            process, port = agent, agent_port
        gateway = Gateway(bench, name, process, port, agent_port, http_port)
        yield gateway
        if name == BATON:
            check_spans(gateway)


def port_of(process: Process) -> int:
    return int(process.printed(r"^(\d+)\n")[1])


def write_nginx_config(path: Path, agent_port: int, workers: int) -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port: int = free.getsockname()[1]
    config = (HERE / "nginx.conf").read_text()
    for key, value in {"@PORT@": port, "@AGENT@": agent_port, "@WORKERS@": workers}.items():
        config = config.replace(key, str(value))
    path.write_text(config)
    return port


def check_spans(gateway: Gateway) -> None:
    """A span that is dropped is not paid for, which would flatter Baton."""
    handoffs = gateway.metric("baton_handoffs_started_total")
    gateway.process.stop()
    if (spans := gateway.agent_stat("spans")) < handoffs * 0.99:
        raise Failed(f"Baton exported {spans} spans for {handoffs} handoffs")
