"""Questions, approvals and the inbox, in Python."""

import asyncio

import pytest
from baton_gateway import AsyncBaton, QuestionClosedError, RefusedError, State
from baton_gateway.types import QuestionState


def test_a_question_is_listed_and_answered_once(baton):
    question = baton.delegate("agent", "ask").question
    assert (question.question, question.approvals) == ("Which region?", [])
    assert question.id in [each.id for each in baton.questions("agent")]
    assert baton.wait(baton.answer(question, "north").id).text == "echo: north"
    assert question.id not in [each.id for each in baton.questions()]
    with pytest.raises(QuestionClosedError):
        baton.answer(question.id, "south")


def test_an_answer_whose_reply_is_lost_is_not_refused_as_a_second_one(baton, shared):
    question = baton.delegate("agent", "ask").question
    shared.proxy.replies_to_lose = 1
    assert baton.wait(baton.answer(question, "north").id).text == "echo: north"


def test_the_inbox_is_read_past_its_first_page(baton):
    asked = {baton.delegate("weather", "How warm?").id for _ in range(51)}
    assert asked <= {question.id for question in baton.questions("weather")}


def test_a_decision_holds_only_for_the_calls_that_were_shown(baton):
    question = baton.delegate("internal", "delete").question
    assert [(call.name, call.arguments) for call in question.approvals] == [("delete", {"path": "/old"})]
    other = question.model_copy(deep=True)
    other.approvals[0].id = "c8"
    with pytest.raises(RefusedError, match="call_ids"):
        baton.approve(other)
    assert baton.wait(baton.deny(question, "Not now.").id).text == "approve=False Not now."


def test_a_question_is_withdrawn(baton):
    assert baton.withdraw(baton.delegate("agent", "ask").question).question_state == QuestionState.WITHDRAWN


def test_a_sub_agents_approval_is_given_from_the_top_of_the_stream(shared):
    async def main():
        async with AsyncBaton(shared.url) as baton, baton.stream("internal", "nest", timeout=60) as stream:
            async for event in stream:
                if question := event.question:
                    assert stream.view.lanes[event.lane_id].question == question
                    assert question.id in [each.id async for each in baton.questions()]
                    await baton.approve(question, "Go.")
            assert (await stream.result()).text == "approve=True Go."
            assert [lane.state for lane in stream.view.lanes.values()] == [State.INPUT_REQUIRED, State.COMPLETED]

    asyncio.run(main())


def test_the_async_client_answers_denies_and_withdraws(shared):
    async def main():
        async with AsyncBaton(shared.url) as baton:
            first, second, third = [(await baton.delegate("internal", "delete")).question for _ in range(3)]
            assert (await baton.wait((await baton.deny(first, "No.")).id)).text == "approve=False No."
            assert (await baton.wait((await baton.answer(second, "reject")).id)).state == State.REJECTED
            assert (await baton.withdraw(third)).question_state == QuestionState.WITHDRAWN

    asyncio.run(main())


def test_a_waiting_stream_gives_its_last_turn_or_its_withdrawal(baton):
    with baton.stream("agent", "ask", wait_for_answer=True, timeout=60) as stream:
        answers = ["ask", "north"]
        for event in stream:
            if event.question:
                assert stream.view.main.question == event.question
                baton.answer(event.question, answers.pop(0))
        assert (stream.result().text, stream.view.main.question) == ("echo: north", None)
    with baton.stream("agent", "ask", wait_for_answer=True, timeout=60) as stream:
        baton.withdraw(next(event.question for event in stream if event.question))
        assert stream.result().state == State.CANCELED


def test_leaving_a_waiting_stream_withdraws_its_question_or_cancels_the_next_turn(baton):
    with baton.stream("agent", "ask", wait_for_answer=True, timeout=60) as stream:
        next(event for event in stream if event.question)
    assert baton.get(stream.id).question_state == QuestionState.WITHDRAWN
    with baton.stream("agent", "ask", wait_for_answer=True, timeout=60) as stream:
        turn = baton.answer(next(event.question for event in stream if event.question), "tokens 10000 20")
        next(text for text in stream.text() if "t1" in text)
    assert baton.get(turn.id).state == State.CANCELED
