"""What the sync and the async client share: their settings, and the HTTP requests that they send."""

import copy
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from ._errors import BatonError, refusal, unreachable
from ._parent import Parent, parent_in
from .types import Budget, Decision, Delegation, Part, Question, QuestionState, Webhook

# A silent stream gets a comment every 10 seconds, and no other call is held for longer.
TIMEOUT = httpx.Timeout(30, connect=5)
# Each stream holds a connection, and none may wait for another to end.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)
# How long the cancel of abandoned work is retried.
CANCEL_PATIENCE = 5.0

_JSON: TypeAdapter[Any] = TypeAdapter(Any)


class Options(TypedDict, total=False):
    """The fields of `DelegateRequest`. `timeout` is in seconds, and `tool_call_id` is that of its `parent`."""

    parts: Sequence[Part]
    context_id: str
    task_id: str
    decision: Decision
    timeout: float
    request_id: str
    wait_for_answer: bool
    user: str
    labels: Mapping[str, str]
    budget: Budget
    webhook: Webhook
    tool_call_id: str
    metadata: Mapping[str, Any]
    request_metadata: Mapping[str, Any]
    accepted_output_modes: Sequence[str]
    history_length: int
    reference_task_ids: Sequence[str]
    extensions: Sequence[str]


@dataclass(frozen=True, repr=False)
class Call:
    """A request that is safe to repeat."""

    method: str
    path: str
    body: Mapping[str, Any] | None = None
    query: Mapping[str, str | int] = field(default_factory=dict)


def on_delegation(method: str, id: str, suffix: str = "", **query: int) -> Call:
    return Call(method, f"delegations/{quote(id, safe='')}{suffix}", query=query)


def on_question(question: Question | str, verb: str, body: Mapping[str, Any]) -> Call:
    id = question if isinstance(question, str) else question.id
    return Call("POST", f"questions/{quote(id, safe='')}:{verb}", body)


def answer(question: Question | str, **fields: Any) -> Call:
    return on_question(question, "answer", {**fields, "request_id": str(uuid.uuid4())})


def decide(question: Question, approve: bool, reason: str, user: str) -> Call:
    """Names the calls that were shown, so that the decision cannot hold for any others."""
    decision = Decision(approve=approve, reason=reason, call_ids=[call.id for call in question.approvals])
    return answer(question, decision=decision, user=user)


def rest_of_cancel(turn: Delegation) -> Call | None:
    """A turn that has asked is past canceling. What is left is its question, or the turn that answers it."""
    if turn.question_state == QuestionState.OPEN:
        return on_question(turn.id, "withdraw", {})
    if turn.resolution and turn.resolution.delegation_id:
        return on_delegation("POST", turn.resolution.delegation_id, ":cancel")
    return None


def list_questions(agent: str, page_token: str) -> Call:
    return Call("GET", "questions", query={"agent": agent, "pageToken": page_token})


def refusal_in(response: httpx.Response) -> BatonError:
    return refusal(response.status_code, response.content, response.headers.get("retry-after", ""))


class Client:
    def __init__(self, url: str | None, token: str | Callable[[], str] | None, retry_for: float) -> None:
        self._url = (url or os.environ.get("BATON_URL") or "http://127.0.0.1:7411").rstrip("/")
        if not self._url.startswith(("http://", "https://")):
            raise ValueError("the gateway's URL must begin with http:// or https://")
        self._token = os.environ.get("BATON_TOKEN", "") if token is None else token
        self._retry_for = retry_for
        self._parent = Parent()

    def within(self, request: object) -> Self:
        """A client whose work joins the lanes and the trace of the request that an agent is serving.

        It takes an A2A SDK's `RequestContext`, an internal agent's `Turn`, a web framework's request, or headers.
        The two clients share their connections, so close only this one.
        """
        client = copy.copy(self)
        client._parent = parent_in(request)
        return client

    def _start(self, agent: str, text: str, options: Options) -> Call:
        body: dict[str, Any] = {**options, "text": text, "request_id": options.get("request_id") or str(uuid.uuid4())}
        if body.get("timeout") is not None:
            body["timeout"] = f"{body['timeout']:.3f}s"
        body["parent"] = {"token": self._parent.token, "tool_call_id": body.pop("tool_call_id", "")}
        return Call("POST", f"agents/{quote(agent, safe='')}:start", body)

    def _arguments(self, call: Call) -> dict[str, Any]:
        """For httpx. They are made for each attempt, so that a token may rotate."""
        token = (self._token if isinstance(self._token, str) else self._token()).strip()
        if not (token.isascii() and token.isprintable()):
            # httpx would quote the token in its own error.
            raise ValueError("the token must be one line of ASCII")
        return {
            "method": call.method,
            "url": f"{self._url}/v1/{call.path}",
            "params": call.query,
            "json": _JSON.dump_python(call.body, mode="json", exclude_defaults=True),
            "headers": {**self._parent.headers, **({"authorization": f"Bearer {token}"} if token else {})},
            "timeout": TIMEOUT,
        }

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError) as error:
            address = httpx.URL(self._url).netloc.decode()
            raise unreachable(f"no answer from {address}: {str(error) or type(error).__name__}") from error
