"""An internal agent: python examples/internal_agent.py 50051"""

import asyncio
import sys
from collections.abc import AsyncIterator

from baton_gateway.agent import Ask, Step, ToolCall, ToolResult, Turn, serve


async def weather(turn: Turn) -> AsyncIterator[Step]:
    if not turn.history and " in " not in turn.text:
        yield Ask("Which city?")
        return
    city = turn.text.split(" in ")[-1].strip("?")
    yield ToolCall(id="1", name="forecast", arguments={"city": city})
    yield ToolResult(id="1", name="forecast", result={"celsius": 21})
    for token in ("It is ", "21 °C ", f"in {city}."):
        yield token


async def main(port: str) -> None:
    server = await serve(weather, f"127.0.0.1:{port}")
    print("listening", server.port, flush=True)
    await server.wait()


asyncio.run(main(sys.argv[1]))
