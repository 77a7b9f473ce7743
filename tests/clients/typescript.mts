// The TypeScript client against a gateway that works. test_packages.py compiles and runs it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Baton, HandoffError, type Question, QuestionClosedError, RefusedError, UnreachableError } from "baton-gateway";

const baton = new Baton();

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

async function asked(agent: string, text: string): Promise<Question> {
  const { question } = await baton.delegate(agent, text);
  assert(question);
  return question;
}

test("a stream is folded by lane", async () => {
  const stream = baton.stream("internal", "work");
  assert.equal((await all(stream.text())).join(""), "Looking.\n\nOne\u2028two\x85 🙂.");
  const { main, lanes } = stream.view;
  assert.deepEqual([main.answer, main.thinking, main.state], ["One\u2028two\x85 🙂.", "Hmm.", "STATE_COMPLETED"]);
  assert.deepEqual(main.tools.get("c1")?.result?.result, { data: null });
  const scout = lanes.get("c1");
  assert.deepEqual([scout?.name, scout?.text, scout?.state], ["scout", "Private words.", "STATE_COMPLETED"]);
});

test("a rewritten answer follows the first, and replaces it in the view", async () => {
  const stream = baton.stream("internal", "rewrite");
  assert.equal((await all(stream.text())).join(""), "Draft\n\nFinal");
  assert.equal(stream.view.main.answer, "Final");
});

test("a result has whole files, and options reach the gateway", async () => {
  const parts = [{ raw: "AP8=", filename: "two.bin" }];
  const options = { parts, requestId: "typescript", budget: { tokens: 9 } };
  const result = await baton.delegate("internal", "mirror", options);
  assert.deepEqual(result.outcome.artifacts?.[0].parts, parts);
  assert.deepEqual(result.request?.budget, { tokens: "9" });
  assert.equal((await baton.start("internal", "mirror", options)).id, result.id);
});

test("a verdict is a result, and each other ending has its class", async () => {
  assert.equal((await baton.delegate("agent", "fail")).outcome.error?.message, "The quota is used up.");
  await assert.rejects(
    baton.delegate("no?body", "hi"),
    (error) => error instanceof RefusedError && error.reason === "UNKNOWN_AGENT" && error.status === 404,
  );
  await assert.rejects(
    baton.delegate("agent", "slow 600", { timeoutMs: 300 }),
    (error) => error instanceof HandoffError && error.reason === "DEADLINE_EXCEEDED" && Boolean(error.delegationId),
  );
  const badGateway = async () => new Response("<html>", { status: 502 });
  await assert.rejects(new Baton({ retryForMs: 300, fetch: badGateway }).delegate("agent", "hi"), UnreachableError);
});

test("leaving a stream cancels the work, and leaving a watch does not", async () => {
  const stream = baton.stream("agent", "slow 600");
  for await (const _ of stream) {
    for await (const _ of baton.watch(stream.id)) break;
    assert.equal((await baton.get(stream.id)).outcome, undefined);
    break;
  }
  assert.equal((await baton.get(stream.id)).state, "STATE_CANCELED");
});

test("closing a stream ends a read that waits, and cancels the work", async () => {
  const stream = baton.stream("agent", "slow 600");
  await stream[Symbol.asyncIterator]().next();
  const waiting = assert.rejects(stream.result(), { name: "AbortError" });
  await stream.close();
  await waiting;
  assert.equal((await baton.get(stream.id)).state, "STATE_CANCELED");
});

test("the trace is taken from headers in any form", async () => {
  const traceId = "4bf92f3577b34da6a3ce929d0e0e4736";
  const headers = { Traceparent: `00-${traceId}-00f067aa0ba902b7-01`, authorization: "not passed on" };
  for (const request of [headers, { headers }, new Headers(headers), new Request("http://agent", { headers })]) {
    assert.equal((await baton.within(request).delegate("agent", "hi")).traceId, traceId);
  }
});

test("a question is listed and answered once", async () => {
  const question = await asked("agent", "ask");
  assert((await all(baton.questions("agent"))).some(({ id }) => id === question.id));
  assert.equal((await baton.wait((await baton.answer(question, "north")).id)).text, "echo: north");
  await assert.rejects(baton.answer(question.id, "south"), QuestionClosedError);
  assert.equal((await baton.withdraw(await asked("agent", "ask"))).questionState, "QUESTION_STATE_WITHDRAWN");
});

test("a decision holds only for the calls that were shown", async () => {
  const question = await asked("internal", "delete");
  const other = { ...question, inputRequest: { approvals: [{ id: "c8" }] } };
  await assert.rejects(baton.approve(other), { reason: "INVALID_REQUEST" });
  assert.equal((await baton.wait((await baton.deny(question, "Not now.")).id)).text, "approve=False Not now.");
});

test("a sub-agent's approval is given from the top of the stream", async () => {
  const stream = baton.stream("internal", "nest", { timeoutMs: 60_000 });
  for await (const { question, laneId = "" } of stream) {
    if (!question) continue;
    assert.equal(stream.view.lanes.get(laneId)?.question, question);
    await baton.approve(question, "Go.");
  }
  assert.equal((await stream.result()).text, "approve=True Go.");
});

test("a waiting stream gives its last turn, and leaving it withdraws its question", async () => {
  const options = { waitForAnswer: true, timeoutMs: 60_000 };
  const [answered, withdrawn, left] = [1, 2, 3].map(() => baton.stream("agent", "ask", options));
  for await (const { question } of answered) if (question) await baton.answer(question, "north");
  assert.equal((await answered.result()).text, "echo: north");
  for await (const { question } of withdrawn) if (question) await baton.withdraw(question);
  assert.equal((await withdrawn.result()).state, "STATE_CANCELED");
  for await (const { question } of left) if (question) break;
  assert.equal((await baton.get(left.id)).questionState, "QUESTION_STATE_WITHDRAWN");
});
