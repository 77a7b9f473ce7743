// Questions and approvals.

const assert = require("node:assert/strict");
const { answer, send, shows, signIn, state } = require("./expect.cjs");

exports.agentDown = async ({ page, api, watch, stage }) => {
  const agent = await stage.agent((text, task) =>
    text === "go"
      ? task.status("INPUT_REQUIRED", { text: "Where?" })
      : task.status("COMPLETED", { text: `to ${text}` }),
  );
  await stage.gateway({ agents: { agent: { url: agent.url } } });
  const id = await watch({ text: "go" });
  await shows(state(page), "Input required");
  agent.stop();
  await send(page, "Answer agent", "Oslo");
  await shows(state(page), "Failed");
  await agent.start();
  await send(page, "Answer agent", "Bergen");
  await shows(answer(page), "to Bergen");
  const [last] = (await api("delegations")).delegations;
  assert.deepEqual([last.questionId, last.taskId], [id, (await api(`delegations/${id}`)).taskId]);
};

exports.secondTab = async ({ page, url, api, watch, stage }) => {
  await stage.gateway({ agents: { agent: { url: process.env.SDK_AGENT } } });
  // This call's stream goes on past the question, with the events of the next turn.
  const id = await watch({ text: "ask", waitForAnswer: true });
  await shows(state(page), "Input required");
  await shows(page.locator("#waiting"), "1");

  const other = await page.context().newPage();
  await other.goto(`${url}#/inbox`);
  await shows(other.locator(".question .answer"), "Which region?");
  await send(other, "Answer agent", "eu-west");
  await shows(other.locator("main .placeholder strong"), "Nothing waits for you");
  await other.close();

  for (const look of [() => page.bringToFront(), () => page.reload()]) {
    await look();
    await shows(state(page), "Answered");
    await shows(answer(page), "echo: eu-west");
    await page.locator(`.entry[href$="${id}"]`).getByRole("img", { name: "Answered" }).waitFor();
    await page.getByRole("textbox", { name: "Follow up with agent" }).waitFor();
    await shows(page.locator("#waiting"), "");
  }

  const unwanted = await api("agents/agent:delegate", { text: "ask" });
  await page.keyboard.press("i");
  await page.getByRole("button", { name: "Withdraw" }).click();
  await page.getByRole("link", { name: "Follow agent" }).click();
  await shows(page.locator(".standing .id"), unwanted.id);
  await shows(state(page), "Withdrawn");
};

exports.approval = async ({ page, url, api, watch, stage }) => {
  await stage.demo();
  await page.goto(`${url}#/inbox`);
  const card = page.locator(".question");
  await shows(card.locator(".chain a"), "oncall", "database");
  await shows(card.locator(".gated"), 'resize_pool Arguments { "from": 50, "service": "checkout", "to": 120 }');
  await shows(page.locator("#waiting"), "1");
  await card.getByRole("button", { name: "Approve" }).click();
  await page.getByRole("link", { name: "Follow oncall" }).click();
  await shows(answer(page), /The pool now has 120 connections/);
  await shows(page.locator(".panel .callout > strong"), "Approved");

  // In a lane, and then at the top of a conversation of its own.
  for (const [agent, place] of [
    ["oncall", ".panel"],
    ["database", ".conversation"],
  ]) {
    const id = await watch({ text: "More connections, please." }, agent);
    await shows(page.locator(`${place} .gated .tool`), "resize_pool");
    await page.locator(place).getByLabel("Reason").fill("Not at peak time.");
    await page.locator(place).getByRole("button", { name: "Deny" }).click();
    await shows(answer(page), /That was denied/);
    await shows(page.locator(`${place} .callout > strong`), "Denied");
    const asker = (await api(`delegations/${id}`)).lanes?.[0].delegationId ?? id;
    assert.equal((await api(`delegations/${asker}`)).resolution.decision.reason, "Not at peak time.");
  }

  await page.getByRole("link", { name: "Spend" }).click();
  await shows(page.locator(".totals tr", { hasText: "supervisor" }), /^supervisor \d+ [\d,]+ [\d,]+ 0\.\d+$/);
};

/** An agent that asks to make this call when it is told to "go", and notes what else it hears. */
async function gatedAgent(stage, call = { name: "ship", arguments: {} }) {
  const heard = [];
  const request = { type: "approval_request", approvals: [{ id: "1", ...call }] };
  const agent = await stage.agent((text, task) => {
    if (text === "go") return task.status("INPUT_REQUIRED", { data: request });
    heard.push(text);
    task.status("COMPLETED", { text: "done" });
  });
  return { ...agent, heard };
}

const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

exports.race = async ({ page, url, api, stage }) => {
  const agent = await gatedAgent(stage);
  await stage.gateway({ agents: { agent: { url: agent.url } } });
  await api("agents/agent:delegate", { text: "go" });
  const other = await page.context().newPage();
  for (const tab of [page, other]) await tab.goto(`${url}#/inbox`);

  agent.stop();
  await press(page, "Approve");
  await shows(page.locator("#notice"), /^Your answer did not reach agent, so its question is open again .*refused/);
  await agent.start();

  // The denial is held on its way, and the other tab's approval overtakes it.
  async function overtake(route) {
    await press(other, "Approve");
    await shows(other.locator("#notice strong"), "Your answer is on its way to agent");
    await route.continue();
  }
  await page.route("**/*:answer", overtake, { times: 1 });
  await press(page, "Deny");
  await shows(page.locator("main .placeholder strong"), "Nothing waits for you");
  await shows(page.locator("#notice"), /^Your answer was not sent to agent .*answered/);
  await other.getByRole("link", { name: "Follow agent" }).click();
  await shows(answer(other), "done");
  assert.deepEqual(agent.heard, ["Yes, approved."]);
  await press(page, "Dismiss");
  await shows(page.locator("#notice"), "");
};

exports.approver = async ({ page, url, api, stage }) => {
  const [shop, revoked, renewed] = ["shop", "revoked", "renewed"].map((name) => `${name}-0123456789abcdef`);
  const agent = await gatedAgent(stage);
  const config = (key) => ({
    agents: { agent: { url: agent.url, approvers: ["oncall"] } },
    callers: { shop: { agents: ["*"], api_keys: [shop] }, oncall: { agents: ["*"], api_keys: [key] } },
  });
  const gateway = await stage.gateway(config(revoked));
  await api("agents/agent:delegate", { text: "go" }, shop);
  await page.goto(`${url}#/inbox`);
  await signIn(page, revoked);
  await shows(page.locator(".chain a:not([href])"), "agent");
  await page.getByLabel("Reason").fill("Checked.");
  await page.reload();
  assert.equal(await page.getByLabel("Reason").inputValue(), "Checked.");

  gateway.configure(config(renewed));
  await shows(page.locator("dialog .callout strong"), "That token was refused");
  await gateway.kill();
  await signIn(page, renewed);
  await shows(page.locator("dialog .callout"), "Could not check the token The gateway does not answer.");
  await gateway.start();
  await signIn(page, renewed);

  await press(page, "Approve");
  await page.getByRole("link", { name: "Follow agent" }).click();
  await shows(answer(page), "done");
  assert.match(agent.heard.join("|"), /^Yes, approved\.\s+Checked\.$/);
};

exports.doubleClick = async ({ page, url, api, stage }) => {
  const agent = await gatedAgent(stage);
  await stage.gateway({ agents: { agent: { url: agent.url } } });
  for (let asked = 0; asked < 4; asked++) await api("agents/agent:delegate", { text: "go" });
  await page.goto(`${url}#/inbox`);
  const sent = [];
  page.on("request", (request) => request.method() === "POST" && sent.push(request.url().split(":").at(-1)));

  // The card goes between the two halves of the click, and the next card's button gets the second.
  for (const [done, name] of ["Approve", "Deny", "Withdraw"].entries()) {
    const button = page.getByRole("button", { name }).first();
    await button.click();
    await shows(page.locator(".gated .tool"), ...Array(3 - done).fill("ship"));
    await button.hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
  }
  await page.reload();
  await shows(page.locator(".gated .tool"), "ship");
  assert.deepEqual(sent, ["answer", "answer", "withdraw"]);
};

exports.disguised = async ({ page, url, api, stage }) => {
  const given = { account: "\u202e9876-4321", filler: "x".repeat(60_000), note: "hi\u{e0041}" };
  const agent = await gatedAgent(stage, { name: "pa\u200by", arguments: given });
  await stage.gateway({ agents: { agent: { url: agent.url } } });
  await api("agents/agent:delegate", { text: "go", user: "\u202enna" });
  await page.goto(`${url}#/inbox`);
  await shows(page.locator(".gated .tool"), "pa\\u200by");
  await shows(page.locator(".question > .faint"), /^\\u202enna · asked/);
  await shows(page.locator(".gated figure"), /^Arguments \(the first 50,000 .* "account": "\\u202e9876-4321"/);

  await page.locator(".gated summary").click();
  const whole = await page.locator(".gated details pre").innerText();
  assert.match(whole, /^[\n -~]+$/);
  assert.deepEqual(JSON.parse(whole), given);
  await page.getByRole("link", { name: "Spend" }).click();
  await page.getByRole("link", { name: "By user" }).click();
  await page.getByRole("rowheader", { name: "\\u202enna" }).waitFor();
};
