// Drives an exposed agent with the client of @a2a-js/sdk 1.x, and prints what it saw: client_1x.cjs URL BINDING WEBHOOK
const { randomUUID } = require("node:crypto");
const a2a = require("@a2a-js/sdk");
const { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } = require("@a2a-js/sdk/client");
const { GrpcTransportFactory } = require("@a2a-js/sdk/client/grpc");

const TRANSPORTS = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory, GRPC: GrpcTransportFactory };

function say(text, taskId, configuration) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], taskId };
  return a2a.SendMessageRequest.fromJSON({ message, configuration });
}

const textOf = (parts) => parts.map((part) => part.content.value).join("");
const state = (status) => a2a.TaskState[status.state].replace("TASK_STATE_", "").toLowerCase().replace("_", "-");
const refusal = (call) => call.catch((error) => error.name);

async function payloads(stream) {
  const all = [];
  for await (const event of stream) all.push(event.payload);
  return all;
}

async function main(url, binding, webhook) {
  const client = await new ClientFactory({ transports: [new TRANSPORTS[binding]()] }).createFromUrl(`${url}/`);
  const seen = {};

  const events = await payloads(client.sendMessageStream(say("tools")));
  const chunks = events.filter((event) => event.$case === "artifactUpdate");
  const streamed = chunks.map((chunk) => textOf(chunk.value.artifact.parts)).join("");
  seen.streamed = [events[0].$case === "task", streamed, state(events.at(-1).value.status)];
  seen.reply = textOf((await client.sendMessage(say("reply"))).parts);

  const asked = await client.sendMessage(say("ask"));
  const taskId = asked.id;
  seen.asked = [state(asked.status), textOf(asked.status.message.parts)];
  const { id } = await client.createTaskPushNotificationConfig(a2a.TaskPushNotificationConfig.fromJSON({ taskId, url: webhook }));
  seen.webhook = (await client.getTaskPushNotificationConfig({ tenant: "", taskId, id })).url === webhook;
  await client.sendMessage(say("Europe", taskId));
  const done = await client.getTask(a2a.GetTaskRequest.fromJSON({ id: taskId }));
  seen.answered = [state(done.status), done.artifacts.map((artifact) => textOf(artifact.parts)).join("")];
  seen.history = done.history.map((message) => textOf(message.parts));
  const { tasks } = await client.listTasks(a2a.ListTasksRequest.fromJSON({ contextId: asked.contextId }));
  seen.listed = tasks.length === 1 && tasks[0].id === taskId;
  await client.deleteTaskPushNotificationConfig({ tenant: "", taskId, id });
  const left = await client.listTaskPushNotificationConfig(a2a.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId }));
  seen.deleted = left.configs.length === 0;

  const held = await client.sendMessage(say("hold", "", { returnImmediately: true }));
  const subscription = client.resubscribeTask({ tenant: "", id: held.id });
  const snapshot = (await subscription.next()).value.payload.value;
  const canceled = await client.cancelTask(a2a.CancelTaskRequest.fromJSON({ id: held.id }));
  const last = (await payloads(subscription)).at(-1);
  seen.canceled = [snapshot.id === held.id, state(canceled.status), state(last.value.status)];

  seen.errors = [
    await refusal(client.getTask(a2a.GetTaskRequest.fromJSON({ id: "nothing" }))),
    await refusal(client.cancelTask(a2a.CancelTaskRequest.fromJSON({ id: taskId }))),
    await refusal(client.resubscribeTask({ tenant: "", id: "nothing" }).next()),
  ];
  console.log(JSON.stringify(seen));
}

main(...process.argv.slice(2));
