"""Drives an exposed agent with the client of a2a-sdk 0.3, and prints what it saw: client_0x.py URL WEBHOOK"""

import asyncio
import json
import sys
import uuid

import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientJSONRPCError

ERRORS = {-32001: "TaskNotFoundError", -32002: "TaskNotCancelableError"}


def say(text, task_id=None):
    return a2a.Message(message_id=str(uuid.uuid4()), role="user", parts=[a2a.TextPart(text=text)], task_id=task_id)


def text_of(parts):
    return "".join(part.root.text for part in parts)


def answer(task):
    return "".join(text_of(artifact.parts) for artifact in task.artifacts)


async def refusal(call):
    try:
        await call
    except A2AClientJSONRPCError as error:
        return ERRORS[error.error.code]


async def main(url, webhook):
    http = httpx.AsyncClient(timeout=120)
    card = await A2ACardResolver(http, url).get_agent_card()

    def connect(**options):
        return ClientFactory(ClientConfig(httpx_client=http, **options)).create(card)

    client, streaming, polling = connect(streaming=False), connect(), connect(streaming=False, polling=True)

    async def send(message, through=client):
        return [reply async for reply in through.send_message(message)][0]

    seen = {}
    events = [event async for event in streaming.send_message(say("tools"))]
    task, last = events[-1]
    assert last.final
    seen["streamed"] = [events[0][1] is None, answer(task), task.status.state.value]
    seen["reply"] = text_of((await send(say("reply"))).parts)

    asked, _ = await send(say("ask"))
    seen["asked"] = [asked.status.state.value, text_of(asked.status.message.parts)]
    hook = a2a.TaskPushNotificationConfig(task_id=asked.id, push_notification_config={"url": webhook})
    await client.set_task_callback(hook)
    found = await client.get_task_callback(a2a.GetTaskPushNotificationConfigParams(id=asked.id))
    seen["webhook"] = found.push_notification_config.url == webhook
    await send(say("Europe", asked.id))
    done = await client.get_task(a2a.TaskQueryParams(id=asked.id))
    seen["answered"] = [done.status.state.value, answer(done)]
    seen["history"] = [text_of(message.parts) for message in done.history]

    held, _ = await send(say("hold"), polling)
    subscription = streaming.resubscribe(a2a.TaskIdParams(id=held.id))
    snapshot, _ = await anext(subscription)
    canceled = await client.cancel_task(a2a.TaskIdParams(id=held.id))
    _, last = [event async for event in subscription][-1]
    seen["canceled"] = [snapshot.id == held.id, canceled.status.state.value, last.status.state.value]

    seen["errors"] = [
        await refusal(client.get_task(a2a.TaskQueryParams(id="nothing"))),
        await refusal(client.cancel_task(a2a.TaskIdParams(id=asked.id))),
        await refusal(anext(streaming.resubscribe(a2a.TaskIdParams(id="nothing")))),
    ]
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
