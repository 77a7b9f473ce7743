"""The scenario agent on a2a-sdk 1.x: python_1x.py BINDING [--no-streaming] [--push]

BINDING is JSONRPC, HTTP+JSON or GRPC. gRPC listens on a port of its own, which the card names.
"""

import asyncio
import sys

import grpc
import httpx
from a2a import helpers
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, Part, TaskState, a2a_pb2_grpc
from scenarios import DATA, FILE_BYTES, STATS, play
from serving import PORT, serve
from starlette.applications import Starlette


class Task(TaskUpdater):
    def __init__(self, context: RequestContext, event_queue: EventQueue) -> None:
        super().__init__(event_queue, context.task_id, context.context_id)
        self.request = context.message

    async def status(self, state: str, text: str | None = None) -> None:
        message = None if text is None else self.new_agent_message([Part(text=text)])
        await self.update_status(TaskState.Value("TASK_STATE_" + state.upper().replace("-", "_")), message)

    async def chunk(self, text: str, *, append: bool, last: bool) -> None:
        await self.add_artifact([Part(text=text)], "answer", append=append, last_chunk=last)

    async def files(self) -> None:
        inline = Part(raw=FILE_BYTES, filename="all.bin")
        linked = Part(url="https://example.com/a.pdf", media_type="application/pdf")
        await self.add_artifact([inline, linked, helpers.new_data_part(DATA)], "files")

    async def mirror(self) -> None:
        await self.add_artifact(list(self.request.parts[1:]), "mirror")


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        STATS["messages"] += 1
        text = context.get_user_input()
        if text == "message":
            return await event_queue.enqueue_event(helpers.new_text_message("No task needed."))
        if not context.current_task:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        headers = context.call_context.state.get("headers", {})
        await play(Task(context, event_queue), text, headers)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        STATS["cancels"] += 1
        await Task(context, event_queue).status("canceled")


async def serve_on(binding, card, handler, server, middleware=None):
    """Serves the card, and the handler on one binding. `server` is gRPC's, if that is the binding."""
    served = routes.create_agent_card_routes(card)
    if binding == "GRPC":
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
        await server.start()
    elif binding == "JSONRPC":
        served += routes.create_jsonrpc_routes(handler, "/")
    else:
        served += routes.create_rest_routes(handler)
    await serve(Starlette(routes=served, middleware=middleware))


async def main(agent: AgentExecutor, binding: str) -> None:
    url, server = f"http://127.0.0.1:{PORT}/", None
    if binding == "GRPC":
        server = grpc.aio.server()
        url = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    card = AgentCard(
        name="scenarios",
        description="Plays the scenario that the first word names.",
        version="1",
        supported_interfaces=[{"url": url, "protocol_binding": binding, "protocol_version": "1.0"}],
        capabilities={"streaming": "--no-streaming" not in sys.argv, "push_notifications": "--push" in sys.argv},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "play", "name": "play", "description": "Plays a scenario.", "tags": ["test"]}],
    )
    configs = InMemoryPushNotificationConfigStore()
    sender = BasePushNotificationSender(httpx.AsyncClient(), configs)
    handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card, push_config_store=configs, push_sender=sender)
    await serve_on(binding, card, handler, server)


if __name__ == "__main__":
    asyncio.run(main(Agent(), sys.argv[1]))
