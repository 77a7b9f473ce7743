"""What the agents do, chosen by the first word of the message, whatever the SDK version."""

import asyncio
import json
from collections import Counter
from typing import Any, Protocol

STATS: Counter[str] = Counter()
FILE_BYTES = bytes(range(256))
DATA = {"order": 9007199254740993, "count": 1, "ratio": 0.5}


class Task(Protocol):
    """One running task, in the words that every SDK version can say."""

    async def status(self, state: str, text: str | None = None) -> None: ...
    async def chunk(self, text: str, *, append: bool, last: bool) -> None: ...
    async def files(self) -> None: ...
    async def mirror(self) -> None: ...


async def play(task: Task, text: str, headers: dict[str, Any]) -> None:
    word, *rest = text.split() or [""]
    await task.status("working")
    match word:
        case "tokens":
            count, gap_ms = int(rest[0]), int(rest[1]) if rest[1:] else 0
            for i in range(count):
                await asyncio.sleep(gap_ms / 1000)
                await task.chunk(f"t{i} ", append=i > 0, last=i == count - 1)
        case "tools":
            await task.status("working", "🔧 Calling tool: **version_service__version**\n")
            await asyncio.sleep(0.3)
            await task.status("working", "✅ Tool **version_service__version** completed\n")
            await task.status("working", "The server runs v3.1.8.")
            await task.chunk("", append=False, last=True)
        case "ask":
            return await task.status("input-required", "Which region?")
        case "auth":
            return await task.status("auth-required", "Sign in first.")
        case "fail":
            return await task.status("failed", "The quota is used up.")
        case "reject":
            return await task.status("rejected", "That is not my job.")
        case "crash":
            await asyncio.sleep(0.1)
            raise RuntimeError("the agent crashed")
        case "slow":
            await asyncio.sleep(float(rest[0]))
            await task.chunk("done", append=False, last=True)
        case "files":
            await task.files()
        case "mirror":
            await task.mirror()
        case "headers":
            await task.chunk(json.dumps(headers), append=False, last=True)
        case "stats":
            await task.chunk(json.dumps(STATS), append=False, last=True)
        case _:
            await task.chunk(f"echo: {text}", append=False, last=True)
    await task.status("completed")
