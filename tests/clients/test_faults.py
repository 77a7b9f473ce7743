"""What all three clients do when connections, the gateway or its store fail."""

import signal
import socket
import sys
from contextlib import ExitStack

import httpx
import pytest
from stage import HERE, INSTALLED, Process, installed, tokens, until

CLIENTS = {
    "sync": (sys.executable, HERE / "reader.py", "sync"),
    "async": (sys.executable, HERE / "reader.py", "async"),
    "node": ("node", INSTALLED / "node/reader.mjs"),
}
each_client = pytest.mark.parametrize("client", CLIENTS)
COUNT = 70
WHOLE = "|".join([tokens(COUNT)] * 3)


@pytest.fixture
def read(gateway):
    with ExitStack() as stack:
        yield lambda client, text, reading="text", **env: stack.enter_context(
            Process(*CLIENTS[client], reading, "agent", text, BATON_URL=gateway.url, **env)
        )


@pytest.fixture
def messages(sdk_agent):
    """How many messages the agent has had during the test."""

    def count() -> int:
        return httpx.get(f"{sdk_agent}/stats").json().get("messages", 0)

    before = count()
    return lambda: count() - before


def read_through(fault, gateway, read, messages) -> None:
    """Every client reads the text and the events, of work that runs from before the fault until after it."""
    # All begin together, however long each takes to load.
    gateway.proxy.holds_requests = True
    texts = [read(client, f"tokens {COUNT} 60") for client in CLIENTS]
    events = [read(client, f"tokens {COUNT} 60", "events") for client in CLIENTS]
    until(lambda: gateway.proxy.connections >= 6)
    gateway.proxy.holds_requests = False
    for reader in texts + events:
        reader.says("5 ")
    fault(texts)
    assert [reader.finish() for reader in texts] == [WHOLE] * 3
    for reader in events:
        shown, *answers = reader.finish().split("|")
        sequences = [int(word) for word in shown.split()]
        assert sequences == sorted(set(sequences)) and answers == [tokens(COUNT)] * 2
    assert messages() == 6


def test_a_cut_stream_goes_on_with_no_hole_and_no_repeat(gateway, sdk_agent, read, messages):
    def cut(readers):
        for token in ("t15 ", "t30 ", "t45 "):
            gateway.proxy.cut()
            readers[0].says(token)

    gateway.start(agents={"agent": {"url": sdk_agent}})
    read_through(cut, gateway, read, messages)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_stream_outlives_a_restart_of_the_gateway(gateway, sdk_agent, read, messages, stop):
    def restart(_):
        gateway.process.popen.send_signal(stop)
        gateway.process.finish(None)
        gateway.start()

    gateway.start(agents={"agent": {"url": sdk_agent}})
    read_through(restart, gateway, read, messages)


def test_text_that_the_store_forgot_is_not_shown_twice(gateway, sdk_agent, read, messages, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stack = ExitStack()

    def start_valkey() -> Process:
        command = [installed("valkey"), "--bind", "127.0.0.1", "--port", port, "--dir", tmp_path, "--save", ""]
        valkey = stack.enter_context(Process(*command))
        valkey.says("Ready to accept")
        return valkey

    def forget(readers):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"SAVE\r\n")
            assert connection.recv(16) == b"+OK\r\n"
        seen = [len(reader.output) for reader in readers]
        until(lambda: any(len(reader.output) > length + 20 for reader, length in zip(readers, seen, strict=True)))
        gateway.process.kill()
        valkey.kill()
        start_valkey()
        gateway.start()

    with stack:
        valkey = start_valkey()
        journal = {"valkey_url": f"redis://127.0.0.1:{port}", "valkey_lease": "4s"}
        gateway.start(agents={"agent": {"url": sdk_agent}}, journal=journal)
        read_through(forget, gateway, read, messages)
        streams = [httpx.get(f"{gateway.url}/v1/delegations/{each['id']}/events") for each in gateway.delegations()]
        assert any("previousSequence" in stream.text for stream in streams)


@each_client
def test_a_start_whose_reply_is_lost_runs_once(gateway, sdk_agent, read, messages, client):
    gateway.start(agents={"agent": {"url": sdk_agent}}).proxy.replies_to_lose = 2
    assert read(client, "hi").finish() == "echo: hi|echo: hi|echo: hi"
    assert (gateway.proxy.replies_to_lose, messages()) == (0, 1)


@each_client
def test_an_interrupt_cancels_the_work(gateway, sdk_agent, read, client):
    gateway.start(agents={"agent": {"url": sdk_agent}})
    reader = read(client, "tokens 10000 50")
    reader.says("t1 ")
    reader.popen.send_signal(signal.SIGINT)
    reader.finish(None)
    assert gateway.delegations()[0]["state"] == "STATE_CANCELED"


@pytest.mark.parametrize("client", ["async", "node"])
def test_an_interrupt_before_the_work_is_named_cancels_it(gateway, sdk_agent, read, messages, client):
    gateway.start(agents={"agent": {"url": sdk_agent}}).proxy.holds_replies = True
    reader = read(client, "slow 600")
    until(messages)
    reader.popen.send_signal(signal.SIGINT)
    gateway.proxy.holds_replies = False
    reader.finish(None)
    assert gateway.delegations()[0]["state"] == "STATE_CANCELED"


def test_an_overloaded_gateway_is_waited_for(gateway, sdk_agent, read):
    gateway.start(agents={"agent": {"url": sdk_agent, "quota": {"concurrency": 1}}})
    first = httpx.post(f"{gateway.url}/v1/agents/agent:start", json={"text": "slow 600"}).json()
    for client in CLIENTS:
        refusals = overloads(gateway)
        reader = read(client, "hi")
        until(lambda: overloads(gateway) > refusals)  # noqa: B023 - it is called at once
        httpx.post(f"{gateway.url}/v1/delegations/{first['id']}:cancel")
        assert reader.finish() == "echo: hi|echo: hi|echo: hi"
        first = httpx.post(f"{gateway.url}/v1/agents/agent:start", json={"text": "slow 600"}).json()


def overloads(gateway) -> float:
    lines = httpx.get(f"{gateway.url}/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if '"OVERLOADED"' in line)


@each_client
def test_the_token_is_sent_and_never_shown(gateway, sdk_agent, read, client):
    key = "k" * 32
    gateway.start(agents={"agent": {"url": sdk_agent}}, callers={"app": {"api_keys": [key], "agents": ["*"]}})
    assert read(client, "hi", BATON_TOKEN=f"{key}\n").finish().startswith("echo: hi")
    assert "UNAUTHENTICATED" in read(client, "hi", BATON_TOKEN="wrong").finish(1)
    said = read(client, "hi", BATON_TOKEN=f"{key}\n{key}").finish(1)
    assert "one line of ASCII" in said and key not in said
