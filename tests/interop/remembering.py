"""An agent on a2a-sdk 1.x that keeps its conversations in memory: remembering.py [--no-streaming]

It answers with its port and all that was said in the context. A message that ends in "?" leaves the task waiting for an
answer. It prints each message, so that they can be counted after it has been killed.
"""

import asyncio
from collections import defaultdict

from a2a import helpers
from a2a.server.agent_execution import RequestContext
from a2a.server.events import EventQueue
from python_1x import Agent, Task, main
from serving import PORT

SAID: defaultdict[str, list[str]] = defaultdict(list)


class Remembering(Agent):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        text = context.get_user_input()
        print("got", text, flush=True)
        SAID[context.context_id].append(text)
        if not context.current_task:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        task = Task(context, event_queue)
        await task.status("working")
        await asyncio.sleep(0.05)
        if text.endswith("?"):
            return await task.status("input-required", "Go on.")
        await task.chunk(" ".join([str(PORT), *SAID[context.context_id]]), append=False, last=True)
        await task.status("completed")


asyncio.run(main(Remembering(), "JSONRPC"))
