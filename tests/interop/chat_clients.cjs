// Holds chats through a JavaScript client: chat_clients.cjs CLIENT URL MODE CHATS [TIMEOUT_SECONDS]
//
// CLIENT is `openai`, `vercel` or `ag-ui`; the rest is as for openai_client.py. To `ag-ui` the user may also say an
// entry of `resume`, without its id.

const assert = require("node:assert/strict");

const [name, url, mode, chats, timeout = "120"] = process.argv.slice(2);
const streams = mode === "stream";

/** Each begins a chat, and gives the function that takes its next turn. */
const CLIENTS = {
  openai() {
    const { OpenAI } = require("openai");
    const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey: "unused", timeout: timeout * 1000 }).chat;
    const messages = [];
    return async (content) => {
      messages.push({ role: "user", content });
      const request = { model: "agent", messages };
      let reasoning = "";
      const { choices, usage } = await (streams
        ? completions
            .stream({ ...request, stream_options: { include_usage: true } })
            .on("chunk", (chunk) => (reasoning += chunk.choices[0]?.delta.reasoning_content ?? ""))
            .finalChatCompletion()
        : completions.create(request));
      const [{ message, finish_reason }] = choices;
      assert.deepEqual([finish_reason, message.tool_calls ?? []], ["stop", []]);
      messages.push(message);
      return {
        content: message.content ?? "",
        reasoning: reasoning || (message.reasoning_content ?? ""),
        tokens: [usage.prompt_tokens, usage.completion_tokens],
      };
    };
  },

  vercel() {
    const { generateText, streamText } = require("ai");
    const { createOpenAICompatible } = require("@ai-sdk/openai-compatible");
    const model = createOpenAICompatible({ name: "baton", baseURL: `${url}/v1`, includeUsage: true })("agent");
    const messages = [];
    return async (content) => {
      messages.push({ role: "user", content });
      const result = streams ? streamText({ model, messages, onError() {} }) : await generateText({ model, messages });
      for await (const part of result.fullStream ?? []) {
        if (part.type === "error") throw part.error;
      }
      assert.deepEqual([await result.finishReason, await result.toolCalls], ["stop", []]);
      messages.push(...(await result.response).messages);
      const { inputTokens, outputTokens } = await result.usage;
      const reasoning = (await result.reasoningText) ?? "";
      return { content: await result.text, reasoning, tokens: [inputTokens, outputTokens] };
    };
  },

  "ag-ui"() {
    const { HttpAgent } = require("@ag-ui/client");
    const agent = new HttpAgent({ url: `${url}/ag-ui/agent` });
    // The client only warns of what it must repair or drop.
    console.warn = (...warning) => assert.fail(warning.join(" "));
    return async (said) => {
      const resume = agent.pendingInterrupts.map(({ id }) => ({
        interruptId: id,
        status: "resolved",
        ...(said.status ? said : { payload: said }),
      }));
      if (resume.length === 0) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: said });
      const events = [];
      const { newMessages } = await agent.runAgent(
        { resume },
        {
          onEvent: ({ event }) => void events.push(event),
          onRunFinishedEvent: ({ pendingToolCallIds = [] }) => assert.deepEqual(pendingToolCallIds, []),
        },
      );
      const { type, code, outcome, usage } = events.at(-1);
      if (type === "RUN_ERROR") return { error: code };
      assert.equal(type, "RUN_FINISHED");
      const texts = (role) =>
        newMessages.filter((m) => m.role === role && !m.subagentRunId && m.content).map((m) => m.content);
      return {
        content: texts("assistant").join("\n\n"),
        reasoning: texts("reasoning").join("\n"),
        tokens: [usage?.[0].inputTokens ?? 0, usage?.[0].outputTokens ?? 0],
        thread: agent.threadId,
        outcome,
        messages: newMessages,
        subagents: events.filter((event) => event.type.startsWith("SUBAGENT_")),
      };
    };
  },
};

async function main() {
  for (const chat of JSON.parse(chats)) {
    const turn = CLIENTS[name]();
    for (const said of chat) {
      const reply = await turn(said).catch((thrown) => {
        const error = thrown.lastError ?? thrown;
        const code = error.data?.error.code ?? error.payload?.error.reason ?? error.code;
        if (!code || error instanceof assert.AssertionError) throw thrown;
        return { error: code };
      });
      console.log(JSON.stringify(reply));
    }
  }
}

main();
