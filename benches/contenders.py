"""Starting a contender afresh, with the agent behind it."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import DIRECT, DOORS, HERE, Bench, Contender, installed
from gateway import Gateway
from processes import Failed, Process, free_port, started

Config = dict[str, Any]


def exposed(agents: list[Config]) -> Config:
    return {"agents": {"bench": {**agents[0], "expose": True}}}


@dataclass(frozen=True)
class Setup:
    """What is behind the contender."""

    # The agent is behind an nginx that ends TLS. Only Baton and nginx are told to trust it.
    tls: bool = False
    agents: int = 1
    # Baton's config, from how each agent is reached.
    config: Callable[[list[Config]], Config] = exposed


PLAIN = Setup()


@dataclass(frozen=True)
class Site:
    """A temporary folder, and the processes that end with it."""

    bench: Bench
    folder: Path
    stack: ExitStack

    def gateway(self, *command: str | Path, **env: str) -> Process:
        return self.stack.enter_context(started(command, self.bench.gateway_cpus, self.folder / "gateway.log", env))

    def beside(self, name: str, *command: str | Path) -> Process:
        """Starts a process whose CPU is not the gateway's."""
        return self.stack.enter_context(started(command, self.bench.other_cpus, self.folder / f"{name}.log"))


@contextmanager
def new_site(bench: Bench) -> Iterator[Site]:
    with ExitStack() as stack:
        yield Site(bench, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="baton-bench-"))), stack)


@contextmanager
def running(bench: Bench, contender: Contender, setup: Setup = PLAIN) -> Iterator[Gateway]:
    with new_site(bench) as site:
        agents = [site.beside(f"agent-{index}", bench.rig / "agent") for index in range(setup.agents)]
        agent_ports = [port_of(agent) for agent in agents]
        urls = [behind_tls(site, port) if setup.tls else f"http://127.0.0.1:{port}" for port in agent_ports]
        if contender.program == "baton":
            trust = {"tls": {"ca_file": str(site.folder / "cert.pem")}} if setup.tls else {}
            process, ports = baton(site, setup.config([{"url": url, **trust} for url in urls]), agent_ports[0])
        else:
            process, port = (
                (agents[0], agent_ports[0]) if contender == DIRECT else PEERS[contender.program](site, urls[0])
            )
            ports = {contender.door: port}
        gateway = Gateway(bench, contender, process, ports, agent_ports)
        yield gateway
        if contender.program == "baton":
            check_spans(gateway)


def baton(site: Site, config: Config, otlp_port: int) -> tuple[Process, dict[str, int]]:
    (site.folder / "baton.yaml").write_text(json.dumps(config))
    listen = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    files: list[str | Path] = ["--config", site.folder / "baton.yaml", "--state-dir", site.folder / "state"]
    otlp = f"http://127.0.0.1:{otlp_port}"
    process = site.gateway(site.bench.baton, "serve", *listen, *files, OTEL_EXPORTER_OTLP_ENDPOINT=otlp)
    grpc, http = (int(process.printed(rf'"{listener}":"[\d.]+:(\d+)"')[1]) for listener in ("grpc", "http"))
    return process, dict.fromkeys(DOORS, http) | {"grpc": grpc}


def check_spans(gateway: Gateway) -> None:
    """A span that is dropped is not paid for, which would flatter Baton."""
    handoffs = gateway.metric("baton_handoffs_started_total")
    gateway.process.stop()
    if (spans := sum(gateway.agent_stats("spans"))) < handoffs * 0.99:
        raise Failed(f"Baton exported {spans} spans for {handoffs} handoffs")


def rust_bridge(site: Site, url: str) -> tuple[Process, int]:
    process = site.gateway(site.bench.rig / "bridge", url)
    return process, port_of(process)


def python_bridge(site: Site, url: str) -> tuple[Process, int]:
    python = installed("py-1.0") / "bin/python"
    process = site.gateway(python, HERE / "bridge.py", url, PYTHONPATH=str(HERE.parent / "proto"))
    return process, port_of(process)


def nginx(site: Site, url: str) -> tuple[Process, int]:
    port, workers = free_port(), len(site.bench.gateway_cpus)
    process = site.gateway(*nginx_command(site.folder / "nginx", f"127.0.0.1:{port}", url, workers))
    process.until(lambda: len(process.pids()) > workers)
    return process, port


def litellm(site: Site, url: str) -> tuple[Process, int]:
    """With no database, no key and no access log, which is LiteLLM at its cheapest."""
    card = {"name": "bench", "url": url, "protocolVersion": "1.0", "capabilities": {"streaming": True}}
    config = {"agents": [{"agent_name": "bench", "agent_card_params": card}], "litellm_settings": {"telemetry": False}}
    # It listens on loopback, and checking a key would add to its cost.
    config["general_settings"] = {"dangerously_permit_weak_or_unset_master_key": True}
    (site.folder / "litellm.yaml").write_text(json.dumps(config))
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", str(port), "--num_workers", str(len(site.bench.gateway_cpus))]
    command: list[str | Path] = [installed("py-litellm") / "bin/litellm", "--config", site.folder / "litellm.yaml"]
    process = site.gateway(*command, *flags, "--telemetry", "False", HOME=str(site.folder), **LITELLM_OFFLINE)
    process.listening(port)
    return process, port


# LiteLLM would otherwise fetch these from the internet.
LITELLM_OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
PEERS = {"rust": rust_bridge, "python": python_bridge, "nginx": nginx, "litellm": litellm}


def port_of(process: Process) -> int:
    return int(process.printed(r"^(\d+)\n")[1])


def behind_tls(site: Site, agent_port: int) -> str:
    """Starts a TLS terminator with a new certificate, and gives its URL."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    names = ["-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    command = ["openssl", "req", "-x509", *key, *names, "-out", "cert.pem"]
    subprocess.run(command, check=True, capture_output=True, cwd=site.folder)
    port, url = free_port(), f"http://127.0.0.1:{agent_port}"
    terminator = nginx_command(site.folder / "terminator", f"127.0.0.1:{port} ssl", url, 1)
    site.beside("terminator", *terminator).listening(port)
    return f"https://127.0.0.1:{port}"


TERMINATOR = {
    "CERTIFICATE": "ssl_certificate ../cert.pem; ssl_certificate_key ../key.pem;",
    # The agent's card names the address that it was asked at.
    "FORWARDED": "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto https;",
}


def nginx_command(folder: Path, listen: str, url: str, workers: int) -> list[str | Path]:
    scheme, _, upstream = url.partition("://")
    values = {"LISTEN": listen, "SCHEME": scheme, "AGENT": upstream, "WORKERS": str(workers)}
    values |= TERMINATOR if listen.endswith("ssl") else dict.fromkeys(TERMINATOR, "")
    config = (HERE / "nginx.conf").read_text()
    for key, value in values.items():
        config = config.replace(f"@{key}@", value)
    folder.mkdir()
    (folder / "nginx.conf").write_text(config)
    return [installed("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
