"""An agent on the official Python SDK that hands its message on to three others."""

import asyncio

from a2a import helpers
from baton_gateway import AsyncBaton
from python_1x import Agent, main

baton = AsyncBaton()


class Supervisor(Agent):
    async def execute(self, context, event_queue) -> None:
        team, text = baton.within(context), context.get_user_input()
        results = await asyncio.gather(*(team.delegate(name, text) for name in ("logs", "metrics", "deploys")))
        await event_queue.enqueue_event(helpers.new_text_message("".join(f"{r.agent}: {r.text}\n" for r in results)))


asyncio.run(main(Supervisor(), "JSONRPC"))
