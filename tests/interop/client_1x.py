"""Drives an exposed agent with the client of a2a-sdk 1.x, and prints what it saw: client_1x.py URL BINDING WEBHOOK"""

import asyncio
import json
import sys
import uuid

import grpc
import httpx
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.utils.errors import A2AError


def say(text, task_id="", **configuration):
    message = a2a.Message(message_id=str(uuid.uuid4()), role="ROLE_USER", parts=[{"text": text}], task_id=task_id)
    return a2a.SendMessageRequest(message=message, configuration=configuration)


def text_of(parts):
    return "".join(part.text for part in parts)


def answer(task):
    return "".join(text_of(artifact.parts) for artifact in task.artifacts)


def state(status):
    return a2a.TaskState.Name(status.state).removeprefix("TASK_STATE_").lower().replace("_", "-")


async def refusal(call):
    try:
        await call
    except A2AError as error:
        return type(error).__name__


async def main(url, binding, webhook):
    async def connect(streaming):
        config = ClientConfig(
            streaming=streaming,
            httpx_client=httpx.AsyncClient(timeout=120),
            grpc_channel_factory=grpc.aio.insecure_channel,
            supported_protocol_bindings=[binding],
        )
        return await create_client(url, config)

    client, streaming = await connect(False), await connect(True)

    async def send(request):
        return [reply async for reply in client.send_message(request)][0]

    seen = {}
    events = [event async for event in streaming.send_message(say("tools"))]
    chunks = [event.artifact_update.artifact for event in events if event.HasField("artifact_update")]
    seen["streamed"] = [events[0].HasField("task"), "".join(text_of(chunk.parts) for chunk in chunks)]
    seen["streamed"].append(state(events[-1].status_update.status))
    seen["reply"] = text_of((await send(say("reply"))).message.parts)

    asked = (await send(say("ask"))).task
    seen["asked"] = [state(asked.status), text_of(asked.status.message.parts)]
    hook = a2a.TaskPushNotificationConfig(task_id=asked.id, url=webhook)
    ids = {"task_id": asked.id, "id": (await client.create_task_push_notification_config(hook)).id}
    found = await client.get_task_push_notification_config(a2a.GetTaskPushNotificationConfigRequest(**ids))
    seen["webhook"] = found.url == webhook
    await send(say("Europe", asked.id))
    done = await client.get_task(a2a.GetTaskRequest(id=asked.id))
    seen["answered"] = [state(done.status), answer(done)]
    seen["history"] = [text_of(message.parts) for message in done.history]
    listed = await client.list_tasks(a2a.ListTasksRequest(context_id=asked.context_id))
    seen["listed"] = [task.id for task in listed.tasks] == [asked.id]
    await client.delete_task_push_notification_config(a2a.DeleteTaskPushNotificationConfigRequest(**ids))
    listing = a2a.ListTaskPushNotificationConfigsRequest(task_id=asked.id)
    seen["deleted"] = not (await client.list_task_push_notification_configs(listing)).configs

    held = (await send(say("hold", return_immediately=True))).task
    subscription = streaming.subscribe(a2a.SubscribeToTaskRequest(id=held.id))
    snapshot = (await anext(subscription)).task
    canceled = await client.cancel_task(a2a.CancelTaskRequest(id=held.id))
    last = [event async for event in subscription][-1]
    seen["canceled"] = [snapshot.id == held.id, state(canceled.status), state(last.status_update.status)]

    seen["errors"] = [
        await refusal(client.get_task(a2a.GetTaskRequest(id="nothing"))),
        await refusal(client.cancel_task(a2a.CancelTaskRequest(id=asked.id))),
        await refusal(anext(streaming.subscribe(a2a.SubscribeToTaskRequest(id="nothing")))),
    ]
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
