"""The client for asyncio. `_sync.py` is its twin."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Self, Unpack

import httpx

from . import _calls as calls
from ._calls import Call, Options
from ._errors import BatonError
from ._follower import Follower, News
from ._retry import Backoff, is_transient, log
from ._view import View
from .types import Delegation, Event, ListQuestionsResponse, Part, Question, Result


class AsyncBaton(calls.Client):
    """A gateway's HTTP API. Tasks may share one.

    `url` and `token` default to BATON_URL and BATON_TOKEN. A call fails once the gateway has been away for `retry_for`
    seconds. Pass `http` for your own TLS settings or headers; it stays yours to close.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | Callable[[], str] | None = None,
        retry_for: float = 30,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        super().__init__(url, token, retry_for)
        self._http, self._owns_http = http or httpx.AsyncClient(limits=calls.LIMITS), http is None

    async def delegate(self, agent: str, text: str = "", **options: Unpack[Options]) -> Result:
        """Waits for the outcome. Canceling the call cancels the work."""
        async with self.stream(agent, text, **options) as stream:
            return await stream.result()

    def stream(self, agent: str, text: str = "", **options: Unpack[Options]) -> "AsyncStream":
        """For an `async with` block, which starts the work. Leaving it before the outcome cancels the work."""
        return AsyncStream(self, self._start(agent, text, options))

    async def start(self, agent: str, text: str = "", **options: Unpack[Options]) -> Delegation:
        """Starts work that goes on without you."""
        return Delegation.model_validate_json(await self._send(self._start(agent, text, options)))

    def watch(self, id: str) -> "AsyncStream":
        """Follows work from its first event. Leaving cancels nothing."""
        return AsyncStream(self, id)

    async def wait(self, id: str) -> Result:
        """Waits for the outcome of work that has been started. Leaving cancels nothing."""
        async with self.watch(id) as stream:
            return await stream.result()

    async def get(self, id: str) -> Delegation:
        return Delegation.model_validate_json(await self._send(calls.on_delegation("GET", id)))

    async def cancel(self, id: str) -> Delegation:
        return Delegation.model_validate_json(await self._send(calls.on_delegation("POST", id, ":cancel")))

    async def questions(self, agent: str = "") -> AsyncIterator[Question]:
        """The open questions that you may answer, newest first."""
        token = ""
        while True:
            page = ListQuestionsResponse.model_validate_json(await self._send(calls.list_questions(agent, token)))
            for question in page.questions:
                yield question
            if not (token := page.next_page_token):
                return

    async def answer(
        self, question: Question | str, text: str = "", *, parts: Sequence[Part] = (), user: str = ""
    ) -> Delegation:
        """Starts the turn that carries the answer. `wait` or `watch` follows it."""
        return Delegation.model_validate_json(
            await self._send(calls.answer(question, text=text, parts=parts, user=user))
        )

    async def approve(self, question: Question, reason: str = "", *, user: str = "") -> Delegation:
        """Lets the calls in `question.approvals` run, and no others."""
        return Delegation.model_validate_json(await self._send(calls.decide(question, True, reason, user)))

    async def deny(self, question: Question, reason: str = "", *, user: str = "") -> Delegation:
        return Delegation.model_validate_json(await self._send(calls.decide(question, False, reason, user)))

    async def withdraw(self, question: Question | str) -> Delegation:
        """Closes a question with no answer, and cancels the task that waits."""
        return Delegation.model_validate_json(await self._send(calls.on_question(question, "withdraw", {})))

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, call: Call, backoff: Backoff | None = None) -> bytes:
        backoff = backoff or Backoff(self._retry_for)
        while True:
            try:
                with self._reaching():
                    response = await self._http.request(**self._arguments(call))
                if response.is_success:
                    return response.content
                raise calls.refusal_in(response)
            except BatonError as error:
                if not is_transient(error):
                    raise
                await asyncio.sleep(backoff.pause_after(error))

    async def _follow(self, follower: Follower) -> AsyncGenerator[News, None]:
        while True:
            call = calls.on_delegation("GET", follower.id, "/events", afterSequence=follower.after)
            try:
                with self._reaching():
                    async with self._http.stream(**self._arguments(call)) as response:
                        if not response.is_success:
                            await response.aread()
                            raise calls.refusal_in(response)
                        async for chunk in response.aiter_bytes():
                            for news in follower.read(chunk):
                                yield news
            except BatonError as error:
                pause = follower.pause_after(error)
            else:
                pause = follower.pause_after(None, has_ended=response.status_code == 204)
            if pause is None:
                return
            await asyncio.sleep(pause)


class AsyncStream:
    """A delegation as it happens. Iterate it for the events, or its `text()`; either keeps `view` up to date."""

    def __init__(self, client: AsyncBaton, start_or_id: Call | str) -> None:
        self._client = client
        self._follower = Follower(client._retry_for)
        self._start = None if isinstance(start_or_id, str) else start_or_id
        self._follower.id = start_or_id if isinstance(start_or_id, str) else ""
        self._news: AsyncGenerator[News, None] | None = None

    @property
    def id(self) -> str:
        return self._follower.id

    @property
    def view(self) -> View:
        return self._follower.view

    def __aiter__(self) -> AsyncIterator[Event]:
        return (news.event async for news in self._open() if news.event)

    def text(self) -> AsyncIterator[str]:
        """The pieces of `view.main.text`: the agent's progress and answer, with no thinking and no sub-agent's text."""
        return (news.text async for news in self._open() if news.text)

    async def result(self) -> Result:
        """Reads on to the outcome. Lanes in the background may still be running."""
        news = self._open()
        while not self.view.main.outcome and await anext(news, None) is not None:
            pass
        self._follower.raise_if_broken()
        id = self.id
        while id:
            turn = Result.model_validate_json(await self._client._send(calls.on_delegation("GET", id)))
            id = self._follower.turn_after(turn)
        return self._follower.result_of(turn)

    async def __aenter__(self) -> Self:
        if self._start:
            backoff = Backoff(self._client._retry_for)
            starting = asyncio.create_task(self._begin(self._start, backoff))
            try:
                await asyncio.shield(starting)
            except asyncio.CancelledError:
                # The request may be on its way, and only its reply names the work to cancel.
                backoff.patience = 0
                await _to_its_end(self._abandon(starting))
                raise
        self._news = self._client._follow(self._follower)
        return self

    async def __aexit__(self, *_: object) -> None:
        await _to_its_end(self._abandon(self._open().aclose()))
        self._news = None

    async def _begin(self, start: Call, backoff: Backoff) -> None:
        self._follower.id = Delegation.model_validate_json(await self._client._send(start, backoff)).id

    async def _abandon(self, pending: Awaitable[None]) -> None:
        try:
            await pending
            if self._start and not self.view.main.outcome:
                call: Call | None = calls.on_delegation("POST", self.id, ":cancel")
                backoff = Backoff(calls.CANCEL_PATIENCE)
                while call:
                    call = calls.rest_of_cancel(Delegation.model_validate_json(await self._client._send(call, backoff)))
        except BatonError as error:
            log.warning("delegation %s was not canceled, and may still be running: %s", self.id or "(unnamed)", error)

    def _open(self) -> AsyncGenerator[News, None]:
        if self._news is None:
            raise RuntimeError("read a stream inside its `async with` block")
        return self._news


# The event loop holds its tasks only weakly.
_cleanups: set[asyncio.Task[None]] = set()


async def _to_its_end(cleanup: Coroutine[None, None, None]) -> None:
    """Goes on even if the caller is canceled again, as anyio's scopes do at every await."""
    task = asyncio.create_task(cleanup)
    _cleanups.add(task)
    task.add_done_callback(_cleanups.discard)
    await asyncio.shield(task)
