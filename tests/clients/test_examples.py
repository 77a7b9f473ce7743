"""The examples do what they say."""

import sys

import pytest
from baton_gateway import State
from stage import CHECKOUT, INSTALLED, Process, tokens


@pytest.fixture(params=[(sys.executable, CHECKOUT / "examples/stream.py"), ("node", INSTALLED / "node/stream.mjs")])
def example(request, shared):
    def run(agent: str, text: str, code: int = 0) -> str:
        with Process(*request.param, agent, text, BATON_URL=shared.url) as process:
            return process.finish(code)

    return run


def test_the_stream_example_shows_text_tools_and_errors(example):
    shown = "The server runs v3.1.8.\n[agent called version_service__version]\n[STATE_COMPLETED]\n"
    assert example("agent", "tools") == shown
    assert "known agents: agent" in example("nobody", "hi", 1)
    assert 'agent "agent"' in example("agent", "crash", 1)


def test_parallel_sub_agents_are_not_mixed(example):
    lines, names = example("supervisor", "tokens 20 10").splitlines(), ["logs", "metrics", "deploys"]
    assert lines[:4] == [*(f"{name}: {tokens(20)}" for name in names), ""]
    assert sorted(lines[4:]) == sorted([*(f"[{name}] {tokens(20)}" for name in names), "[STATE_COMPLETED]"])


def test_the_internal_agent_asks_calls_a_tool_and_answers(baton):
    asked = baton.delegate("weather", "How warm is it?")
    assert (asked.state, asked.question.question) == (State.INPUT_REQUIRED, "Which city?")
    with baton.stream("weather", "Lisbon", task_id=asked.task_id) as stream:
        told = stream.result()
    assert (told.state, told.text) == (State.COMPLETED, "It is 21 °C in Lisbon.")
    [tool] = stream.view.main.tools.values()
    assert (tool.call.name, tool.result.result) == ("forecast", {"celsius": 21})
