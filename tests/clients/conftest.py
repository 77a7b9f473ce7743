import sys
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from baton_gateway import Baton
from stage import CHECKOUT, HERE, INSTALLED, Gateway, Process, installed


@pytest.fixture(scope="session")
def sdk_agent() -> Iterator[str]:
    """The URL of the scenario agent on the official Python SDK."""
    with Process(installed("py-1.0") / "bin/python", CHECKOUT / "tests/interop/python_1x.py", "JSONRPC") as agent:
        yield f"http://127.0.0.1:{agent.port}"


@pytest.fixture(scope="session")
def shared(sdk_agent, tmp_path_factory) -> Iterator[Gateway]:
    """One gateway for the tests that break nothing."""
    with ExitStack() as stack:
        gateway = stack.enter_context(Gateway(tmp_path_factory.mktemp("shared")))
        python_path = f"{INSTALLED / 'python'}:{CHECKOUT / 'tests/interop'}"
        env = {"BATON_URL": gateway.url, "NODE_PATH": installed("node") / "node_modules", "PYTHONPATH": python_path}
        commands = {
            "internal": ("grpc", sys.executable, HERE / "internal.py"),
            "weather": ("grpc", sys.executable, CHECKOUT / "examples/internal_agent.py", 0),
            "supervisor": ("grpc", sys.executable, CHECKOUT / "examples/supervisor.py", 0),
            "python-supervisor": ("http", installed("py-1.0") / "bin/python", HERE / "sdk_supervisor.py"),
            "node-supervisor": ("http", "node", INSTALLED / "node/sdk_supervisor.mjs"),
            "deploys": ("http", "node", CHECKOUT / "tests/interop/node_1x.cjs"),
        }
        running = {name: stack.enter_context(Process(*command[1:], **env)) for name, command in commands.items()}
        agents = {name: {"url": f"{commands[name][0]}://127.0.0.1:{agent.port}"} for name, agent in running.items()}
        yield gateway.start(agents=agents | {name: {"url": sdk_agent} for name in ("agent", "logs", "metrics")})


@pytest.fixture
def baton(shared) -> Iterator[Baton]:
    with Baton(shared.url, token="") as client:
        yield client


@pytest.fixture
def gateway(tmp_path) -> Iterator[Gateway]:
    """A gateway of the test's own, not yet started."""
    with Gateway(tmp_path) as gateway:
        yield gateway
