"""An internal agent that asks three others at once: python examples/supervisor.py 50052

Whoever calls it sees each of the three as a lane, in one trace.
"""

import asyncio
import sys
from collections.abc import AsyncIterator

from baton_gateway import AsyncBaton
from baton_gateway.agent import Turn, serve

baton = AsyncBaton()


async def supervisor(turn: Turn) -> AsyncIterator[str]:
    team = baton.within(turn)
    for result in await asyncio.gather(*(team.delegate(name, turn.text) for name in ("logs", "metrics", "deploys"))):
        yield f"{result.agent}: {result.text}\n"


async def main(port: str) -> None:
    server = await serve(supervisor, f"127.0.0.1:{port}")
    print("listening", server.port, flush=True)
    await server.wait()


asyncio.run(main(sys.argv[1]))
