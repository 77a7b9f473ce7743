"""The bridge that a team would write on the official Python SDK and grpcio: bridge.py AGENT_URL

It passes on each event's state or text, and ends with the whole answer. It prints its port.
"""

import asyncio
import sys
import uuid
from collections.abc import AsyncIterator
from typing import Any

import grpc
import httpx
from a2a import types as a2a
from a2a.client import Client, ClientConfig, create_client

# Compiled as the script starts, from the folder that PYTHONPATH names.
content = grpc.protos("baton/v1/content.proto")
events = grpc.protos("baton/v1/event.proto")
_, services = grpc.protos_and_services("baton/v1/delegation.proto")

ENDINGS = {
    a2a.TaskState.TASK_STATE_COMPLETED: "STATE_COMPLETED",
    a2a.TaskState.TASK_STATE_FAILED: "STATE_FAILED",
    a2a.TaskState.TASK_STATE_CANCELED: "STATE_CANCELED",
    a2a.TaskState.TASK_STATE_REJECTED: "STATE_REJECTED",
}


class Bridge(services.DelegationServiceServicer):  # type: ignore[name-defined, misc]
    def __init__(self, agent: Client) -> None:
        self.agent = agent

    async def StreamDelegate(self, request: Any, context: Any) -> AsyncIterator[Any]:
        message = a2a.Message(message_id=str(uuid.uuid4()), role="ROLE_USER", parts=[a2a.Part(text=request.text)])
        sequence, answer = 0, []
        async for update in self.agent.send_message(a2a.SendMessageRequest(message=message)):
            sequence += 1
            event = events.Event(sequence=sequence)
            if update.HasField("artifact_update"):
                answer.append("".join(part.text for part in update.artifact_update.artifact.parts))
                event.activities.add(text=events.Text(text=answer[-1], channel=events.CHANNEL_ANSWER))
            elif ending := ENDINGS.get(update.status_update.status.state):
                event.outcome.CopyFrom(events.Outcome(state=ending, text="".join(answer)))
            else:
                event.status_update.status.state = content.STATE_WORKING
            yield event


async def main(url: str) -> None:
    http = httpx.AsyncClient(timeout=300, limits=httpx.Limits(max_connections=None, max_keepalive_connections=100))
    agent = await create_client(url, ClientConfig(streaming=True, httpx_client=http))
    server = grpc.aio.server()
    services.add_DelegationServiceServicer_to_server(Bridge(agent), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
