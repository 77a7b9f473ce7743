"""Prints a stream as it comes, and then its answer: reader.py sync|async text|events AGENT TEXT"""

import asyncio
import sys

from baton_gateway import AsyncBaton, Baton, Event

style, reading, agent, text = sys.argv[1:]


def show(item: str | Event) -> None:
    print(item if isinstance(item, str) else f"{item.sequence} ", end="", flush=True)


async def read_async() -> None:
    async with AsyncBaton(retry_for=120) as baton, baton.stream(agent, text) as stream:
        async for item in stream.text() if reading == "text" else stream:
            show(item)
        print("", stream.view.main.answer, (await stream.result()).text, sep="|", end="")


if style == "async":
    asyncio.run(read_async())
else:
    with Baton(retry_for=120) as baton, baton.stream(agent, text) as stream:
        for item in stream.text() if reading == "text" else stream:
            show(item)
        print("", stream.view.main.answer, stream.result().text, sep="|", end="")
