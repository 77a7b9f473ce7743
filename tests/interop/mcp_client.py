"""Drives Baton with the official MCP client: mcp_client.py MODE CALLS URL_OR_COMMAND...

MODE is the client's: `auto` or `legacy`. CALLS is a JSON list of {name, arguments, meta, quiet, cancel}. It prints one
JSON line for the tools, then one for each call. A call with `cancel` is given up at its first progress notification,
and the client then stays connected.

If any call has `replies`, the client shows forms: it gives those replies in turn, and prints the forms with the result.
An argument `$NAME` is that member of the last structured result.
"""

import json
import sys
from typing import Any

import anyio
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult


def plain(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(mode: str, calls: list[dict[str, Any]], target: list[str]) -> None:
    notices: list[Any] = []

    async def on_message(message: Any) -> None:
        if getattr(message, "method", None) == "notifications/progress":
            notices.append(plain(message.params))

    forms: list[Any] = []
    last: dict[str, Any] = {}

    async def on_form(_: Any, form: Any) -> ElicitResult:
        forms.append(plain(form))
        return ElicitResult(**call["replies"][len(forms) - 1])

    person = on_form if any("replies" in call for call in calls) else None
    server = target[0] if target[0].startswith("http") else StdioServerParameters(command=target[0], args=target[1:])
    async with Client(server, mode=mode, message_handler=on_message, elicitation_callback=person) as client:
        tools = [plain(tool) for tool in (await client.list_tools()).tools]
        print(json.dumps({"version": client.protocol_version, "tools": tools}))
        for call in calls:
            notices.clear()
            forms.clear()
            arguments = {key: last[key] if value == f"${key}" else value for key, value in call["arguments"].items()}
            with anyio.CancelScope() as scope:

                async def on_progress(*_: Any, scope: anyio.CancelScope = scope, call: Any = call) -> None:
                    if call.get("cancel"):
                        scope.cancel()

                callback = None if call.get("quiet") else on_progress
                try:
                    result = await client.call_tool(
                        call["name"], arguments, progress_callback=callback, meta=call.get("meta")
                    )
                    # The client hands each notification over in a task of its own.
                    await anyio.wait_all_tasks_blocked()
                    notices.sort(key=lambda notice: notice["progress"])
                    last = result.structured_content or last
                    print(json.dumps({"result": plain(result), "progress": notices, "forms": forms}))
                except MCPError as error:
                    print(json.dumps({"error": plain(error.error)}))
            if scope.cancelled_caught:
                await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], json.loads(sys.argv[2]), sys.argv[3:])
