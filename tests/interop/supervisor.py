"""A supervisor on a2a-sdk 1.x that knows nothing of lanes: supervisor.py GATEWAY_ADDRESS

Each line of its message is `AGENT TEXT`, and all are handed off at once with plain `Delegate` calls. It waits for all
but those that end in `&`. The message `again` makes it delegate `again` to the agent named `supervisor`.
An agent written as `!AGENT` is given detached work with a request id, and that call is retried.
"""

import asyncio
import sys
import uuid

import grpc
from a2a import helpers
from a2a.server.agent_execution import RequestContext
from a2a.server.events import EventQueue
from python_1x import Agent, Task, main

messages, services = grpc.protos_and_services("baton/v1/delegation.proto")
in_background: set[asyncio.Task[str]] = set()


async def delegate(line: str, headers: dict[str, str]) -> str:
    agent, text = line.removesuffix("&").split(maxsplit=1)
    request = messages.DelegateRequest(agent=agent, text=text, parent={"background": line.endswith("&")})
    if agent.startswith("!"):
        request.agent, request.detach, request.request_id = agent[1:], True, str(uuid.uuid4())
    # OpenTelemetry's instrumentation passes these two on by itself.
    context = [(name, headers[name]) for name in ("traceparent", "baggage")]
    while True:
        async with grpc.aio.insecure_channel(sys.argv[1], [("grpc.use_local_subchannel_pool", 1)]) as channel:
            try:
                outcome = (await services.DelegationServiceStub(channel).Delegate(request, metadata=context)).outcome
                return outcome.text or f"{agent} gave no answer."
            except grpc.aio.AioRpcError as error:
                if not request.request_id or error.code() != grpc.StatusCode.UNAVAILABLE:
                    return f"{error.code().name}: {error.details()}"
        await asyncio.sleep(0.1)


class Supervisor(Agent):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        text = context.get_user_input()
        lines = ["supervisor again"] if text == "again" else text.splitlines()
        calls = {line: asyncio.create_task(delegate(line, context.call_context.state["headers"])) for line in lines}
        in_background.update(call for line, call in calls.items() if line.endswith("&"))
        answers = await asyncio.gather(*(call for call in calls.values() if call not in in_background))
        task = Task(context, event_queue)
        await task.chunk(" ".join(answers), append=False, last=True)
        await task.status("completed")


asyncio.run(main(Supervisor(), "JSONRPC"))
