"""Holds chats through OpenAI's own client: openai_client.py URL MODE CHATS [TIMEOUT_SECONDS]

MODE is `stream` or `whole`. CHATS is a JSON list of chats, each a list of what the user says. Each turn prints a line.
"""

import json
import sys
from typing import Any

import openai


def turn(client: openai.OpenAI, messages: list[Any], streams: bool) -> dict[str, Any]:
    if streams:
        with client.chat.completions.stream(
            model="agent", messages=messages, stream_options={"include_usage": True}
        ) as stream:
            completion: Any = stream.get_final_completion()
    else:
        completion = client.chat.completions.create(model="agent", messages=messages)
    [choice] = completion.choices
    assert choice.finish_reason == "stop" and not choice.message.tool_calls
    messages.append(choice.message)
    return {
        "content": choice.message.content,
        "reasoning": getattr(choice.message, "reasoning_content", ""),
        "tokens": [completion.usage.prompt_tokens, completion.usage.completion_tokens],
    }


def main(url: str, mode: str, chats: str, timeout: str = "120") -> None:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
    assert "agent" in [model.id for model in client.models.list()]
    assert client.models.retrieve("agent").id == "agent"
    for chat in json.loads(chats):
        messages: list[Any] = []
        for content in chat:
            messages.append({"role": "user", "content": content})
            try:
                print(json.dumps(turn(client.with_options(timeout=float(timeout)), messages, mode == "stream")))
            except openai.APIError as error:
                print(json.dumps({"error": error.code}))


if __name__ == "__main__":
    main(*sys.argv[1:])
