"""The Python clients and internal agents, against a gateway that works."""

import asyncio

import httpx
import pytest
from baton_gateway import AsyncBaton, Baton, HandoffError, Part, RefusedError, State, UnreachableError
from baton_gateway.types import Budget
from stage import until


def test_a_stream_is_folded_by_lane(baton):
    with baton.stream("internal", "work") as stream:
        assert "".join(stream.text()) == "Looking.\n\nOne\u2028two\x85 🙂."
    main, scout = stream.view.main, stream.view.lanes["c1"]
    assert (main.answer, main.thinking, main.state) == ("One\u2028two\x85 🙂.", "Hmm.", State.COMPLETED)
    assert main.tools["c1"].call.arguments["order"] == 9007199254740993
    assert main.tools["c1"].result.result == {"data": None}
    assert main.outcome.usage.output_tokens == 4
    assert (scout.name, scout.text, scout.state) == ("scout", "Private words.", State.COMPLETED)


@pytest.mark.parametrize(
    ("agent", "text", "shown", "answer"),
    [
        ("agent", "tools", "The server runs v3.1.8.", "The server runs v3.1.8."),
        ("internal", "rewrite", "Draft\n\nFinal", "Final"),
    ],
)
def test_the_text_repeats_nothing_and_the_answer_is_the_outcomes(baton, agent, text, shown, answer):
    with baton.stream(agent, text) as stream:
        assert "".join(stream.text()) == shown == stream.view.main.text
        assert stream.view.main.answer == answer == stream.result().text


def test_files_and_data_go_there_and_back(baton):
    parts = [Part(raw=bytes(range(256)), filename="all.bin"), Part(data={"n": 9007199254740993, "none": None})]
    [artifact] = baton.delegate("internal", "mirror", parts=parts, request_metadata={"data": 1}).outcome.artifacts
    assert (artifact.parts, artifact.metadata) == (parts, {"data": 1})


@pytest.mark.parametrize(
    ("text", "state", "words"),
    [
        ("auth", State.AUTH_REQUIRED, "Sign in first."),
        ("fail", State.FAILED, "The quota is used up."),
        ("reject", State.REJECTED, "That is not my job."),
        ("raise", State.FAILED, "the agent raised ValueError; see its log"),
        ("wrong", State.FAILED, "the agent raised TypeError; see its log"),
    ],
)
def test_a_verdict_is_a_result(baton, text, state, words):
    result = baton.delegate("internal", text)
    assert (result.state, result.question.question if result.question else result.outcome.error.message) == (
        state,
        words,
    )


def test_a_broken_handoff_raises_with_the_partial_answer(baton):
    with pytest.raises(HandoffError) as raised:
        baton.delegate("agent", "tokens 10000 20", timeout=2)
    assert raised.value.reason == "DEADLINE_EXCEEDED"
    assert raised.value.outcome.text == baton.get(raised.value.delegation_id).outcome.text


def test_a_refusal_is_typed(baton):
    with pytest.raises(RefusedError, match="known agents") as raised:
        baton.delegate("no?body", "hi")
    assert (raised.value.reason, raised.value.status) == ("UNKNOWN_AGENT", 404)
    with pytest.raises(RefusedError, match="UNKNOWN_DELEGATION"):
        baton.wait("nothing")


def test_a_gateway_that_stays_away_and_a_wrong_url_are_named(gateway, sdk_agent):
    with pytest.raises(UnreachableError, match=str(gateway.proxy.port)):
        Baton(gateway.url, retry_for=0.3).delegate("agent", "hi")
    with pytest.raises(RefusedError, match="NOT_A_GATEWAY"):
        Baton(sdk_agent).delegate("agent", "hi")


def test_options_reach_the_gateway_and_a_request_id_joins(baton):
    options = {"request_id": "mine", "labels": {"team_name": "a"}, "budget": Budget(tokens=9), "history_length": 0}
    first = baton.start("agent", "hi", **options)
    assert first.request["labels"] == {"team_name": "a"}
    assert (first.request["budget"], first.request["historyLength"]) == ({"tokens": "9"}, 0)
    assert baton.delegate("agent", "hi", **options).id == first.id


def test_leaving_a_stream_closes_the_agents_generator_and_leaving_a_watch_does_not(baton):
    with baton.stream("internal", "hold") as stream:
        with baton.watch(stream.id) as watch:
            assert next(watch.text()) == "Holding."
        assert baton.get(stream.id).outcome is None
    assert baton.get(stream.id).state == State.CANCELED
    until(lambda: baton.delegate("internal", "closed").text == "1")


def test_the_async_client_starts_watches_and_cancels(shared):
    async def main():
        async with httpx.AsyncClient() as http:
            async with AsyncBaton(shared.url, http=http) as baton:
                started = await baton.start("agent", "slow 600")
                async with baton.watch(started.id) as watch:
                    assert (await anext(aiter(watch))).handoff.agent == "agent"
                assert (await baton.get(started.id)).outcome is None
                await baton.cancel(started.id)
                assert (await baton.wait(started.id)).state == State.CANCELED
            assert not http.is_closed

    asyncio.run(main())


@pytest.mark.parametrize("agent", ["supervisor", "python-supervisor", "node-supervisor"])
def test_work_within_an_agent_joins_its_lanes_and_its_trace(baton, agent):
    result = baton.delegate(agent, "hi")
    assert result.text == "logs: echo: hi\nmetrics: echo: hi\ndeploys: echo: hi\n"
    children = [baton.get(lane.delegation_id) for lane in result.lanes]
    assert [(child.parent_id, child.trace_id) for child in children] == [(result.id, result.trace_id)] * 3


def test_leaving_a_supervisor_cancels_its_children(baton):
    with baton.stream("supervisor", "slow 600") as stream:
        next(event for event in stream if len(stream.view.lanes) == 3)
    until(lambda: all(baton.get(id).state == State.CANCELED for id in stream.view.lanes))
