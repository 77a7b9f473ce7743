"""Serves an async generator as an internal agent. It needs `baton-gateway[agent]`."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, TypeAlias

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from pydantic import BaseModel

from ._retry import log
from .types import Artifact, Decision, Message, ToolCall, ToolResult, Usage

__all__ = [
    "Artifact",
    "Ask",
    "Failure",
    "InLane",
    "Rejection",
    "Server",
    "SignIn",
    "Status",
    "Step",
    "Thinking",
    "ToolCall",
    "ToolResult",
    "Turn",
    "Usage",
    "serve",
]

# The gateway's default `limits.request_size`, with room for the history.
_REQUEST_SIZE = 66 << 20
# Fields that are JSON text on gRPC, and values here.
_JSON_FIELDS = {"metadata", "data", "arguments", "result"}


@dataclass(frozen=True)
class Turn:
    """What the agent is asked. `client.within(turn)` makes other agents' work part of it."""

    text: str
    message: Message
    history: list[Message]
    decision: Decision | None
    """The answer to an `Ask` with approvals. If it is None, nothing was approved."""
    accepted_output_modes: list[str]
    metadata: dict[str, Any]
    headers: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True)
class Status:
    """Progress, for someone watching."""

    text: str


@dataclass(frozen=True)
class Thinking:
    """The next piece of the model's reasoning."""

    text: str


@dataclass(frozen=True)
class Ask:
    """Ends the turn with a question, or with tool calls that need a yes. The answer comes as the next turn."""

    text: str = ""
    approvals: Sequence[ToolCall] = ()


@dataclass(frozen=True)
class SignIn:
    """Ends the turn until someone has signed in. Say where."""

    text: str


@dataclass(frozen=True)
class Failure:
    """Ends the turn as failed. Say why."""

    text: str


@dataclass(frozen=True)
class Rejection:
    """Declines the work. Say why."""

    text: str


@dataclass(frozen=True)
class InLane:
    """A step of the sub-agent that a tool call spawned."""

    tool_call_id: str
    step: "Step"


Step: TypeAlias = (
    str | Status | Thinking | ToolCall | ToolResult | Artifact | Usage | Ask | SignIn | Failure | Rejection | InLane
)
"""What an agent yields. A string is the next piece of the answer."""

_FIELDS: dict[type, str] = {
    Status: "status",
    Thinking: "thinking",
    Ask: "question",
    SignIn: "auth_request",
    Failure: "failure",
    Rejection: "rejection",
    ToolCall: "tool_call",
    ToolResult: "tool_result",
    Artifact: "artifact",
    Usage: "usage",
}


class Server:
    """An agent that is being served."""

    def __init__(self, server: grpc.aio.Server, port: int) -> None:
        self._server = server
        self.port = port

    async def wait(self) -> None:
        """Returns once the server has stopped. Canceling the wait stops it."""
        try:
            await self._server.wait_for_termination()
        finally:
            await self.stop(0)

    async def stop(self, grace: float = 30) -> None:
        """Takes no more turns, and cancels those that still run after `grace` seconds."""
        await self._server.stop(grace)


async def serve(
    agent: Callable[[Turn], AsyncIterator[Step]],
    address: str = "127.0.0.1:50051",
    *,
    credentials: grpc.ServerCredentials | None = None,
) -> Server:
    """Starts serving. List the agent in the gateway's config with `url: grpc://ADDRESS`.

    Returning completes a turn, and a cancel or the deadline cancels the generator. An exception fails the turn: it is
    logged here, and the caller is told only its class.
    """
    request_type, response_type = _message_types()

    async def run(request: Any, context: Any) -> None:
        steps = None
        try:
            steps = agent(_turn(request, context.invocation_metadata()))
            async for step in steps:
                await context.write(json_format.ParseDict(_convert_json(_response(step), json.dumps), response_type()))
        except Exception as error:
            log.exception("the agent failed")
            await context.write(response_type(failure=f"the agent raised {type(error).__name__}; see its log"))
        finally:
            if isinstance(steps, AsyncGenerator):
                await steps.aclose()

    method: Any = grpc.unary_stream_rpc_method_handler(run, request_type.FromString, response_type.SerializeToString)
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("baton.v1.InternalAgent", {"Run": method})],
        # By default gRPC shares a port that is taken, and the turns would go to either process.
        options=[("grpc.max_receive_message_length", _REQUEST_SIZE), ("grpc.so_reuseport", 0)],
    )
    port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    await server.start()
    return Server(server, port)


def _message_types() -> list[Any]:
    # A pool of its own, so that the program may also have stubs of the same protos.
    pool = DescriptorPool()
    descriptors = files("baton_gateway").joinpath("internal_agent.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        pool.Add(file)
    names = ("baton.v1.RunRequest", "baton.v1.RunResponse")
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


def _turn(request: Any, metadata: Sequence[tuple[str, str | bytes]]) -> Turn:
    fields = _convert_json(json_format.MessageToDict(request), json.loads)
    return Turn(
        text=request.text,
        message=Message.model_validate(fields["message"]),
        history=[Message.model_validate(message) for message in fields.get("history", [])],
        decision=Decision.model_validate(fields["decision"]) if "decision" in fields else None,
        accepted_output_modes=list(request.accepted_output_modes),
        metadata=fields.get("metadata", {}),
        headers={name: value for name, value in metadata if isinstance(value, str)},
    )


def _response(step: Step) -> dict[str, Any]:
    if isinstance(step, str):
        return {"text": step}
    if isinstance(step, InLane):
        return {"lane_id": step.tool_call_id, **_response(step.step)}
    if isinstance(step, Ask) and step.approvals:
        return {"approval_request": {"question": step.text, "approvals": [_fields(call) for call in step.approvals]}}
    if type(step) not in _FIELDS:
        raise TypeError(f"an agent yields strings and the steps of baton_gateway.agent, not {type(step).__name__}")
    return {_FIELDS[type(step)]: _fields(step) if isinstance(step, BaseModel) else step.text}


def _fields(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_defaults=True)


def _convert_json(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_convert_json(each, convert) for each in value]
    if isinstance(value, dict):
        return {key: convert(it) if key in _JSON_FIELDS else _convert_json(it, convert) for key, it in value.items()}
    return value
