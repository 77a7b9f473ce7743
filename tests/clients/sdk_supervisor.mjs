// An agent on the official JavaScript SDK that hands its message on to three others.

import { createRequire } from "node:module";
import { Baton } from "baton-gateway";

// Only `require` looks in NODE_PATH.
const require = createRequire(import.meta.url);
const { AgentCard, Message } = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { agentCardHandler, jsonRpcHandler, UserBuilder } = require("@a2a-js/sdk/server/express");

const baton = new Baton();
const executor = {
  async execute(context, bus) {
    const team = baton.within(context);
    const [{ text }] = Message.toJSON(context.userMessage).parts;
    const results = await Promise.all(["logs", "metrics", "deploys"].map((name) => team.delegate(name, text)));
    const parts = [{ text: results.map((result) => `${result.agent}: ${result.text}\n`).join("") }];
    bus.publish(AgentEvent.message(Message.fromJSON({ messageId: crypto.randomUUID(), role: "ROLE_AGENT", parts })));
  },
};

const app = require("express")();
const server = app.listen(0, "127.0.0.1", () => {
  const { port } = server.address();
  const supportedInterfaces = [
    { url: `http://127.0.0.1:${port}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
  ];
  const card = AgentCard.fromJSON({ name: "supervisor", supportedInterfaces, capabilities: { streaming: true } });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  console.log(`listening ${port}`);
});
