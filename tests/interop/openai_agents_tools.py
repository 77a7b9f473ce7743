"""Runs an agent of the OpenAI Agents SDK on Baton's tools, with a scripted model: openai_agents_tools.py WAY URL CALLS

WAY is `strict`, for function tools made from the strict definitions, or `mcp`. CALLS is JSON: [[name, arguments], …].
The model makes each call in turn. It takes `$task_id` and `$context_id` from what it has read, and under a strict
definition it writes null for every other argument, as a real one must. This prints what it read, one JSON line a call.
"""

import asyncio
import copy
import json
import re
import sys
from typing import Any

import httpx2
import jsonschema
from agents import Agent, FunctionTool, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from agents.strict_schema import ensure_strict_json_schema
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call


def outputs(call: ModelCall) -> list[str]:
    read = [item["output"] for item in call.input if item.get("type") == "function_call_output"]
    return [each if isinstance(each, str) else "\n".join(part["text"] for part in each) for each in read]


def calling(index: int, name: str, wanted: dict[str, Any]) -> ModelStep:
    def respond(call: ModelCall) -> list[Any]:
        tool = next(tool for tool in call.tools if tool.name == name)
        ids = dict(re.findall(r'"(task_id|context_id)":"([^"]+)"', "".join(outputs(call))))
        arguments = dict.fromkeys(tool.params_json_schema["properties"]) if tool.strict_json_schema else {}
        arguments |= {key: ids[key] if value == f"${key}" else value for key, value in wanted.items()}
        jsonschema.validate(arguments, tool.params_json_schema)
        return [function_call(name, arguments, call_id=f"call_{index}")]

    return ModelStep.respond(respond)


def function_tool(http: httpx2.AsyncClient, definition: dict[str, Any]) -> FunctionTool:
    name, schema = definition["name"], definition["parameters"]
    assert definition["strict"] and ensure_strict_json_schema(copy.deepcopy(schema)) == schema, definition

    async def invoke(_: Any, arguments: str) -> str:
        reply = await http.post(f"/v1/tools/{name}:call", json={"arguments": arguments})
        assert reply.is_success, reply.text
        return json.dumps(reply.json()["result"], separators=(",", ":"))

    return FunctionTool(name, definition["description"], schema, invoke)


async def main(way: str, url: str, calls: list[Any]) -> None:
    set_tracing_disabled(True)
    steps = [calling(index, name, arguments) for index, (name, arguments) in enumerate(calls)]
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    if way == "mcp":
        async with MCPServerStreamableHttp({"url": f"{url}/mcp"}, client_session_timeout_seconds=120) as server:
            await Runner.run(Agent("supervisor", model=model, mcp_servers=[server]), "Go.")
    else:
        async with httpx2.AsyncClient(base_url=url, timeout=120) as http:
            listed = await http.get("/v1/tools?format=openai-responses&strict=true")
            tools = [function_tool(http, definition) for definition in listed.json()["tools"]]
            await Runner.run(Agent("supervisor", model=model, tools=tools), "Go.")
    for output in outputs(model.calls[-1]):
        print(json.dumps(output))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2].rstrip("/"), json.loads(sys.argv[3])))
