"""The agent of all three services: with NEXT_AGENT it hands the work on, and without it does the work itself."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from typing import Any

import grpc

agent_pb, agent_rpc = grpc.protos_and_services("baton/v1/internal_agent.proto")
gateway_pb, gateway_rpc = grpc.protos_and_services("baton/v1/delegation.proto")

NAME = os.environ["AGENT_NAME"]
NEXT_AGENT = os.environ.get("NEXT_AGENT")
ADDRESS = os.environ.get("AGENT_ADDRESS", "127.0.0.1:50051")
SIDECAR = os.environ.get("SIDECAR_ADDRESS", "127.0.0.1:7410")


async def hand_on(text: str, context: Any) -> AsyncIterator[Any]:
    """A plain call. The sidecar shows the sub-agent's work to this agent's caller while it waits."""
    yield agent_pb.RunResponse(tool_call={"id": "1", "name": f"ask_{NEXT_AGENT}"})
    # These two tie the call to the work that it serves. OpenTelemetry's instrumentation passes them on by itself.
    tree = [(name, value) for name, value in context.invocation_metadata() if name in ("traceparent", "baggage")]
    request = gateway_pb.DelegateRequest(agent=NEXT_AGENT, text=text, parent={"tool_call_id": "1"})
    async with grpc.aio.insecure_channel(SIDECAR) as channel:
        outcome = (await gateway_rpc.DelegationServiceStub(channel).Delegate(request, metadata=tree)).outcome
    failed = outcome.HasField("error")
    yield agent_pb.RunResponse(tool_result={"id": "1", "result": json.dumps(outcome.text), "is_error": failed})
    if failed:
        await context.abort(grpc.StatusCode.ABORTED, f"{NEXT_AGENT} failed: {outcome.error.message}")
    yield agent_pb.RunResponse(text=f"The {NEXT_AGENT} says: {outcome.text}")


async def fetch(text: str) -> AsyncIterator[Any]:
    """Stands in for a tool and a model: it reads the request back, a word at a time."""
    yield agent_pb.RunResponse(tool_call={"id": "1", "name": "fetch", "arguments": json.dumps({"query": text[:80]})})
    yield agent_pb.RunResponse(tool_result={"id": "1", "result": json.dumps({"pages": 1})})
    for word in text.split():
        yield agent_pb.RunResponse(text=f"{word} ")
        await asyncio.sleep(0.2)


class Agent:
    async def Run(self, request: Any, context: Any) -> AsyncIterator[Any]:
        context.add_done_callback(lambda _: print(NAME, "has stopped working", flush=True))
        async for step in hand_on(request.text, context) if NEXT_AGENT else fetch(request.text):
            yield step


async def main() -> None:
    server = grpc.aio.server()
    agent_rpc.add_InternalAgentServicer_to_server(Agent(), server)
    port = server.add_insecure_port(ADDRESS)
    await server.start()
    print("listening", port, flush=True)
    await server.wait_for_termination()


asyncio.run(main())
