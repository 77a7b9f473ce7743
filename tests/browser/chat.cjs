// Talking with an agent.

const assert = require("node:assert/strict");
const { answer, eventually, send, shows, state } = require("./expect.cjs");

const agents = { agent: { url: process.env.SDK_AGENT } };

exports.turns = async ({ page, url, api, stage }) => {
  await stage.gateway({ agents });
  const long = "word ".repeat(600).trim();
  const said = Array.from({ length: 45 }, (_, turn) => (turn === 1 ? `${long} **last**` : `turn ${turn}`));
  const replies = said.map((text) => `echo: ${text.replaceAll("*", "")}`);
  const turns = [];
  for (const text of said) turns.push(await api("agents/agent:delegate", { text, contextId: turns[0]?.contextId }));

  await page.goto(`${url}#/delegations/${turns[44].id}`);
  await shows(answer(page), ...replies.slice(4));
  await page.getByRole("button", { name: "Show earlier turns" }).click();
  await shows(answer(page), ...replies);
  await shows(page.locator(".request"), ...said);
  await shows(answer(page).locator("strong"), "last");

  // Any turn has the whole chat around it, and the box goes on from the end.
  await page.getByRole("link", { name: "Show details" }).nth(10).click();
  await shows(page.locator(".standing .id"), turns[10].id);
  await shows(answer(page), ...replies);
  const [frame, open] = [".conversation > .transcript", ".conversation > .transcript > .items"].map((it) =>
    page.locator(it),
  );
  await eventually(async () => {
    const [outer, inner] = [await frame.boundingBox(), await open.boundingBox()];
    assert.ok(inner.y > outer.y && inner.y < outer.y + outer.height, "the open turn is in sight");
  });
  await api("agents/agent:delegate", { text: "from elsewhere", contextId: turns[0].contextId });
  await shows(answer(page), ...replies, "echo: from elsewhere");
  await send(page, "Follow up with agent", "the end");
  await shows(answer(page), ...replies.slice(6), "echo: from elsewhere", "echo: the end");
};

exports.typing = async ({ page, url, stage }) => {
  await stage.gateway({ agents });
  const box = page.locator("textarea");
  await page.goto(`${url}#/agents/agent`);
  await box.fill("slow 600");
  await page.reload();
  await eventually(async () => assert.equal(await box.inputValue(), "slow 600"));

  // Each of these letters is also a shortcut. Some come before the reply, some as the page changes, and some after.
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  await page.route("**/v1/agents/*:start", (route) => released.then(() => route.continue()));
  await box.press("Enter");
  await page.keyboard.type("just ");
  release();
  await page.keyboard.type("ask it 2 times", { delay: 40 });
  await shows(state(page), "Working");
  await page.keyboard.type("?");
  await page.keyboard.press("Enter");
  assert.equal(await box.inputValue(), "just ask it 2 times?");
  await page.reload();
  await shows(state(page), "Working");
  assert.equal(await box.inputValue(), "just ask it 2 times?");

  await page.getByRole("button", { name: "Cancel" }).click();
  await page.getByRole("button", { name: "Send" }).click();
  await shows(answer(page), "echo: just ask it 2 times?");
  assert.equal(await box.inputValue(), "");
  await page.goto(`${url}#/agents/agent`);
  assert.equal(await page.getByRole("textbox", { name: "Ask agent" }).inputValue(), "");
};

exports.retry = async ({ page, url, stage }) => {
  const agent = await stage.agent((text, task) => task.status("COMPLETED", { text: `heard ${text}` }));
  await stage.gateway({ agents: { agent: { url: agent.url } } });
  await page.goto(`${url}#/agents/agent`);
  await shows(page.locator(".bar .badge"), "Ready");
  agent.stop();
  await send(page, "Ask agent", "hello");
  await shows(state(page), "Failed");
  await agent.start();
  await page.getByRole("button", { name: "Try again" }).click();
  await shows(answer(page), "heard hello");
};
