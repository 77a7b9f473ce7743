"""An internal agent on the package. The message picks what it does."""

import asyncio

from baton_gateway import AsyncBaton, Part
from baton_gateway.agent import (
    Artifact,
    Ask,
    Failure,
    InLane,
    Rejection,
    SignIn,
    Status,
    Thinking,
    ToolCall,
    ToolResult,
    Turn,
    Usage,
    serve,
)

baton = AsyncBaton()
closed = 0

STEPS = {
    "work": [
        Thinking("Hmm."),
        Status("Looking."),
        ToolCall(id="c1", name="task", arguments={"agent": "scout", "order": 9007199254740993}),
        InLane("c1", "Private words."),
        ToolResult(id="c1", name="task", result={"data": None}),
        # Some readers take these for the ends of lines.
        "One\u2028two\x85",
        " 🙂.",
        Usage(input_tokens=3, output_tokens=4),
    ],
    "rewrite": [Artifact(artifact_id="a", parts=[Part(text=text)]) for text in ("Draft", "Final")],
    "delete": [Ask("Sure?", approvals=[ToolCall(id="c7", name="delete", arguments={"path": "/old"})])],
    "auth": [SignIn("Sign in first.")],
    "fail": [Failure("The quota is used up.")],
    "reject": [Rejection("That is not my job.")],
    "wrong": [7],
}


async def agent(turn: Turn):
    global closed
    if turn.decision:
        yield f"approve={turn.decision.approve} {turn.decision.reason}"
    elif turn.text == "raise":
        raise ValueError("a secret")
    elif turn.text == "mirror":
        yield Artifact(name="mirror", parts=turn.message.parts[1:], metadata=turn.metadata)
    elif turn.text == "hold":
        try:
            yield "Holding."
            await asyncio.Event().wait()
        finally:
            closed += 1
    elif turn.text == "closed":
        yield str(closed)
    elif turn.text == "nest":
        yield (await baton.within(turn).delegate("internal", "delete", wait_for_answer=True)).text
    else:
        for step in STEPS[turn.text]:
            yield step


async def main() -> None:
    server = await serve(agent, "127.0.0.1:0")
    print("listening", server.port, flush=True)
    await server.wait()


asyncio.run(main())
