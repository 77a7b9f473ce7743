"""The scenario agent on a2a-sdk 0.2 or 0.3: python_0x.py [--no-streaming] [--push]"""

import asyncio
import base64
import sys

import httpx
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, Part, TaskState
from a2a.utils import new_agent_text_message, new_task
from scenarios import DATA, FILE_BYTES, STATS, play
from serving import PORT, serve


def text_part(text: str) -> Part:
    return Part.model_validate({"kind": "text", "text": text})


class Task(TaskUpdater):
    def __init__(self, context: RequestContext, event_queue: EventQueue) -> None:
        super().__init__(event_queue, context.task_id, context.context_id)
        self.request = context.message

    async def status(self, state: str, text: str | None = None) -> None:
        message = None if text is None else self.new_agent_message([text_part(text)])
        await self.update_status(TaskState(state), message, final=state != "working")

    async def chunk(self, text: str, *, append: bool, last: bool) -> None:
        await self.add_artifact([text_part(text)], "answer", append=append, last_chunk=last)

    async def files(self) -> None:
        inline = {"name": "all.bin", "bytes": base64.b64encode(FILE_BYTES).decode()}
        linked = {"uri": "https://example.com/a.pdf", "mimeType": "application/pdf"}
        parts = [{"kind": "file", "file": inline}, {"kind": "file", "file": linked}, {"kind": "data", "data": DATA}]
        await self.add_artifact([Part.model_validate(part) for part in parts], "files")

    async def mirror(self) -> None:
        await self.add_artifact(list(self.request.parts[1:]), "mirror")


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        STATS["messages"] += 1
        text = context.get_user_input()
        if text == "message":
            return await event_queue.enqueue_event(new_agent_text_message("No task needed."))
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        headers = context.call_context.state.get("headers", {}) if context.call_context else {}
        await play(Task(context, event_queue), text, headers)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        STATS["cancels"] += 1
        await Task(context, event_queue).status("canceled")


card = AgentCard.model_validate(
    {
        "name": "scenarios",
        "description": "Plays the scenario that the first word names.",
        "version": "1",
        "url": f"http://127.0.0.1:{PORT}/",
        "capabilities": {"streaming": "--no-streaming" not in sys.argv, "pushNotifications": "--push" in sys.argv},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [],
    }
)
configs = InMemoryPushNotificationConfigStore()
sender = BasePushNotificationSender(httpx.AsyncClient(), configs)
handler = DefaultRequestHandler(Agent(), InMemoryTaskStore(), push_config_store=configs, push_sender=sender)
app = A2AStarletteApplication(card, handler).build()
asyncio.run(serve(app))
