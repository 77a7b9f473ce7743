// The scenario agent on @a2a-js/sdk 1.x: node_1x.cjs [--no-streaming] [--push]
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");
const { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { agentCardHandler, jsonRpcHandler } = require("@a2a-js/sdk/server/express");

const stats = { messages: 0, cancels: 0 };
const running = new Map();

function reporter(bus, taskId, contextId) {
  return {
    canceled: false,
    status(state, text) {
      const message = text && { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] };
      const event = { taskId, contextId, status: { state: `TASK_STATE_${state}`, message } };
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON(event)));
    },
    chunk(text, append = false, lastChunk = true) {
      this.artifact("answer", [{ text }], append, lastChunk);
    },
    artifact(artifactId, parts, append = false, lastChunk = true) {
      const event = { taskId, contextId, append, lastChunk, artifact: { artifactId, parts } };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(event)));
    },
  };
}

async function play(task, [{ text }, ...otherParts], headers) {
  const [word, amount, gapMs = 0] = text.split(" ");
  task.status("WORKING");
  if (word === "ask") return task.status("INPUT_REQUIRED", "Which region?");
  if (word === "auth") return task.status("AUTH_REQUIRED", "Sign in first.");
  if (word === "fail") return task.status("FAILED", "The quota is used up.");
  if (word === "reject") return task.status("REJECTED", "That is not my job.");
  if (word === "crash") throw new Error("the agent crashed");
  if (word === "tokens") {
    for (let i = 0; i < +amount && !task.canceled; i++) {
      task.chunk(`t${i} `, i > 0, i === amount - 1);
      await sleep(+gapMs);
    }
  } else if (word === "tools") {
    task.status("WORKING", "🔧 Calling tool: **version_service__version**\n");
    await sleep(300);
    task.status("WORKING", "✅ Tool **version_service__version** completed\n");
    task.status("WORKING", "The server runs v3.1.8.");
    task.chunk("");
  } else if (word === "slow") {
    await sleep(amount * 1000);
    if (!task.canceled) task.chunk("done");
  } else if (word === "files") {
    task.artifact("files", [
      { raw: Buffer.from(Array.from({ length: 256 }, (_, i) => i)).toString("base64"), filename: "all.bin" },
      { url: "https://example.com/a.pdf", mediaType: "application/pdf" },
      { data: { count: 1, ratio: 0.5 } },
    ]);
  } else if (word === "mirror") {
    task.artifact("mirror", otherParts);
  } else if (word === "headers") {
    task.chunk(JSON.stringify(headers));
  } else {
    task.chunk(word === "stats" ? JSON.stringify(stats) : `echo: ${text}`);
  }
  if (!task.canceled) task.status("COMPLETED");
}

const executor = {
  async execute({ taskId, contextId, task, userMessage, context }, bus) {
    stats.messages++;
    const { parts } = Message.toJSON(userMessage);
    if (parts[0].text === "message") {
      const reply = { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text: "No task needed." }] };
      return bus.publish(AgentEvent.message(Message.fromJSON(reply)));
    }
    bus.publish(
      AgentEvent.task(task ?? Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } })),
    );
    running.set(taskId, reporter(bus, taskId, contextId));
    await play(running.get(taskId), parts, context.user.headers);
  },
  async cancelTask(taskId) {
    stats.cancels++;
    running.get(taskId).canceled = true;
    running.get(taskId).status("CANCELED");
  },
};

const app = express().get("/stats", (_, response) => response.json(stats));
const server = app.listen(0, "127.0.0.1", () => {
  const { port } = server.address();
  const card = AgentCard.fromJSON({
    name: "scenarios",
    description: "Plays the scenario that the first word names.",
    version: "1",
    supportedInterfaces: [
      { url: `http://127.0.0.1:${port}/jsonrpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
    ],
    capabilities: {
      streaming: !process.argv.includes("--no-streaming"),
      pushNotifications: process.argv.includes("--push"),
    },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  const userBuilder = async ({ headers }) => ({ isAuthenticated: false, userName: "", headers });
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/jsonrpc", jsonRpcHandler({ requestHandler, userBuilder }));
  console.log(`listening ${port}`);
});
