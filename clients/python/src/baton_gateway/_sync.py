"""The blocking client. `_async.py` is its twin."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Self, Unpack

import httpx

from . import _calls as calls
from ._calls import Call, Options
from ._errors import BatonError
from ._follower import Follower, News
from ._retry import Backoff, is_transient, log
from ._view import View
from .types import Delegation, Event, ListQuestionsResponse, Part, Question, Result


class Baton(calls.Client):
    """A gateway's HTTP API. Threads may share one.

    `url` and `token` default to BATON_URL and BATON_TOKEN. A call fails once the gateway has been away for `retry_for`
    seconds. Pass `http` for your own TLS settings or headers; it stays yours to close.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | Callable[[], str] | None = None,
        retry_for: float = 30,
        http: httpx.Client | None = None,
    ) -> None:
        super().__init__(url, token, retry_for)
        self._http, self._owns_http = http or httpx.Client(limits=calls.LIMITS), http is None

    def delegate(self, agent: str, text: str = "", **options: Unpack[Options]) -> Result:
        """Waits for the outcome. An interrupt cancels the work."""
        with self.stream(agent, text, **options) as stream:
            return stream.result()

    def stream(self, agent: str, text: str = "", **options: Unpack[Options]) -> "Stream":
        """For a `with` block, which starts the work. Leaving it before the outcome cancels the work."""
        return Stream(self, self._start(agent, text, options))

    def start(self, agent: str, text: str = "", **options: Unpack[Options]) -> Delegation:
        """Starts work that goes on without you."""
        return Delegation.model_validate_json(self._send(self._start(agent, text, options)))

    def watch(self, id: str) -> "Stream":
        """Follows work from its first event. Leaving cancels nothing."""
        return Stream(self, id)

    def wait(self, id: str) -> Result:
        """Waits for the outcome of work that has been started. Leaving cancels nothing."""
        with self.watch(id) as stream:
            return stream.result()

    def get(self, id: str) -> Delegation:
        return Delegation.model_validate_json(self._send(calls.on_delegation("GET", id)))

    def cancel(self, id: str) -> Delegation:
        return Delegation.model_validate_json(self._send(calls.on_delegation("POST", id, ":cancel")))

    def questions(self, agent: str = "") -> Iterator[Question]:
        """The open questions that you may answer, newest first."""
        token = ""
        while True:
            page = ListQuestionsResponse.model_validate_json(self._send(calls.list_questions(agent, token)))
            yield from page.questions
            if not (token := page.next_page_token):
                return

    def answer(
        self, question: Question | str, text: str = "", *, parts: Sequence[Part] = (), user: str = ""
    ) -> Delegation:
        """Starts the turn that carries the answer. `wait` or `watch` follows it."""
        return Delegation.model_validate_json(self._send(calls.answer(question, text=text, parts=parts, user=user)))

    def approve(self, question: Question, reason: str = "", *, user: str = "") -> Delegation:
        """Lets the calls in `question.approvals` run, and no others."""
        return Delegation.model_validate_json(self._send(calls.decide(question, True, reason, user)))

    def deny(self, question: Question, reason: str = "", *, user: str = "") -> Delegation:
        return Delegation.model_validate_json(self._send(calls.decide(question, False, reason, user)))

    def withdraw(self, question: Question | str) -> Delegation:
        """Closes a question with no answer, and cancels the task that waits."""
        return Delegation.model_validate_json(self._send(calls.on_question(question, "withdraw", {})))

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call, backoff: Backoff | None = None) -> bytes:
        backoff = backoff or Backoff(self._retry_for)
        while True:
            try:
                with self._reaching():
                    response = self._http.request(**self._arguments(call))
                if response.is_success:
                    return response.content
                raise calls.refusal_in(response)
            except BatonError as error:
                if not is_transient(error):
                    raise
                time.sleep(backoff.pause_after(error))

    def _follow(self, follower: Follower) -> Generator[News, None, None]:
        while True:
            call = calls.on_delegation("GET", follower.id, "/events", afterSequence=follower.after)
            try:
                with self._reaching(), self._http.stream(**self._arguments(call)) as response:
                    if not response.is_success:
                        response.read()
                        raise calls.refusal_in(response)
                    for chunk in response.iter_bytes():
                        yield from follower.read(chunk)
            except BatonError as error:
                pause = follower.pause_after(error)
            else:
                pause = follower.pause_after(None, has_ended=response.status_code == 204)
            if pause is None:
                return
            time.sleep(pause)


class Stream:
    """A delegation as it happens. Iterate it for the events, or its `text()`; either keeps `view` up to date."""

    def __init__(self, client: Baton, start_or_id: Call | str) -> None:
        self._client = client
        self._follower = Follower(client._retry_for)
        self._start = None if isinstance(start_or_id, str) else start_or_id
        self._follower.id = start_or_id if isinstance(start_or_id, str) else ""
        self._news: Generator[News, None, None] | None = None

    @property
    def id(self) -> str:
        return self._follower.id

    @property
    def view(self) -> View:
        return self._follower.view

    def __iter__(self) -> Iterator[Event]:
        return (news.event for news in self._open() if news.event)

    def text(self) -> Iterator[str]:
        """The pieces of `view.main.text`: the agent's progress and answer, with no thinking and no sub-agent's text."""
        return (news.text for news in self._open() if news.text)

    def result(self) -> Result:
        """Reads on to the outcome. Lanes in the background may still be running."""
        news = self._open()
        while not self.view.main.outcome and next(news, None) is not None:
            pass
        self._follower.raise_if_broken()
        id = self.id
        while id:
            turn = Result.model_validate_json(self._client._send(calls.on_delegation("GET", id)))
            id = self._follower.turn_after(turn)
        return self._follower.result_of(turn)

    def __enter__(self) -> Self:
        if self._start:
            self._follower.id = Delegation.model_validate_json(self._client._send(self._start)).id
        self._news = self._client._follow(self._follower)
        return self

    def __exit__(self, *_: object) -> None:
        self._open().close()
        self._news = None
        if self._start and not self.view.main.outcome:
            try:
                call: Call | None = calls.on_delegation("POST", self.id, ":cancel")
                backoff = Backoff(calls.CANCEL_PATIENCE)
                while call:
                    call = calls.rest_of_cancel(Delegation.model_validate_json(self._client._send(call, backoff)))
            except BatonError as error:
                log.warning("delegation %s was not canceled, and may still be running: %s", self.id, error)

    def _open(self) -> Generator[News, None, None]:
        if self._news is None:
            raise RuntimeError("read a stream inside its `with` block")
        return self._news
