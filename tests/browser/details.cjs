// Files, failures and endpoints, and how they all fit the screen.

const assert = require("node:assert/strict");
const { download, shows, state } = require("./expect.cjs");
const { freePort } = require("./stage.cjs");

const file = (filename, text) => ({ filename, raw: Buffer.from(text).toString("base64") });

exports.files = async ({ page, watch, stage }) => {
  let finish;
  const finished = new Promise((resolve) => {
    finish = resolve;
  });
  const agent = await stage.agent(async (_, task) => {
    const chunks = [file("a.bin", "1"), file("b.bin", "x"), file("a.bin", "22"), file(undefined, "333")];
    for (const [index, part] of chunks.entries()) task.chunk("bytes", part, index > 0);
    const texts = [{ filename: "a.txt", text: "one " }, { text: "two" }, { filename: "b.txt", text: "three" }];
    for (const [index, part] of texts.entries()) task.chunk("texts", part, index > 0);
    await finished;
    task.status("COMPLETED");
  });
  await stage.gateway({ agents: { agent: { url: agent.url } } });
  await watch({ text: "go" });
  await page.getByRole("link", { name: "Artifacts" }).click();
  const expected = { "a.bin": "122333", "b.bin": "x", "a.txt": "one two", "b.txt": "three" };
  for (const standing of ["Working", "Completed"]) {
    await shows(state(page), standing);
    await shows(page.locator(".artifacts tbody th"), ...Object.keys(expected));
    for (const [name, text] of Object.entries(expected)) {
      assert.equal(String((await download(page.getByRole("button", { name: `Download ${name}` }))).bytes), text);
    }
    finish();
  }
};

exports.reason = async ({ page, watch, stage }) => {
  const agent = await stage.agent((_, task) => {
    for (const id of ["reader", "writer"]) {
      task.status("WORKING", { data: { type: "tool_use", id, name: "Task", input: { subagent_type: id } } });
      task.status("WORKING", { data: { type: "thinking", thinking: "Hm." } }, { parent_tool_use_id: id });
    }
    task.status("WORKING", {
      data: { type: "tool_result", tool_use_id: "reader", content: "No such page.", is_error: true },
    });
    task.status("FAILED", { text: "The disk is full." }, { parent_tool_use_id: "writer" });
    task.status("COMPLETED", { text: "Neither worked." });
  });
  await stage.gateway({ agents: { agent: { url: agent.url } } });
  await watch({ text: "go" });
  await shows(page.locator(".panel .transcript"), "Hm. Failed No such page.", "Hm. Failed The disk is full.");
  await shows(page.locator(".waterfall .subject"), "agent", "reader No such page.", "writer The disk is full.");
  await page.locator(".waterfall .row").last().click();
  await shows(page.locator(".waterfall .inspector .callout"), "Failed The disk is full.");
};

exports.endpoints = async ({ page, url, stage }) => {
  const [up, down] = [process.env.SDK_AGENT, `http://127.0.0.1:${await freePort()}`];
  await stage.gateway({
    agents: {
      agent: {
        endpoints: [
          { url: up, weight: 3 },
          { url: down, weight: 0 },
        ],
      },
    },
  });
  await page.goto(`${url}#/agents/agent`);
  const row = (address) => page.locator(".endpoints tr", { hasText: new URL(address).port });
  await shows(row(up), /Ready Weight 3 0 running/);
  await shows(row(down), /refused.* Unavailable Draining 0 running/);
};

/** What lies beyond the right edge, and what overlaps a neighbour in a header. It runs in the page. */
function misfits() {
  const boxes = (selector) =>
    [...document.querySelectorAll(selector)]
      .filter((element) => element.checkVisibility())
      .map((element) => ({ words: element.textContent, box: element.getBoundingClientRect() }));
  const outside = boxes("main :is(td, th, button, .badge, .facts dd, .tabs a)").filter(
    ({ box }) => box.right > innerWidth + 1,
  );
  const heading = boxes(".standing > *, .actions > *, .tabs a, .subbar :is(dt, dd)");
  const meet = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  const covered = heading.filter((one) => heading.some((other) => other !== one && meet(one.box, other.box)));
  return [...outside, ...covered].map(({ words }) => words);
}

exports.layout = async ({ page, url, api, stage }) => {
  const name = "an-agent-with-quite-a-long-name";
  const skills = [1, 2, 3, 4].map((id) => ({ id: `${id}`, name: `Reconcile the quarterly ledgers of region ${id}` }));
  const agent = await stage.agent(
    (text, task) => {
      task.chunk("a", {
        ...file(`${"quarterly-report-".repeat(5)}.xlsx`, "x"),
        mediaType: `application/${"vnd.long".repeat(8)}`,
      });
      task.status("INPUT_REQUIRED", { text }, { usage: { input_tokens: 1_234_567, output_tokens: 123_456 } });
    },
    { skills },
  );
  await stage.gateway({
    agents: { [name]: { url: agent.url, price: { input: 3 } }, gone: { url: `http://127.0.0.1:${await freePort()}` } },
  });
  const { id } = await api(`agents/${name}:delegate`, { text: "Which?", user: "someone.with.a.long.name@example.com" });
  for (const [path, ready] of [
    ["", ".agents .problem"],
    [`agents/${name}`, ".endpoints td"],
    [`delegations/${id}`, ".subbar :text('Total cost')"],
    [`delegations/${id}/artifacts`, ".files button"],
    ["inbox", ".question"],
    ["spend/user", ".totals"],
  ]) {
    await page.goto(`${url}#/${path}`);
    await page.locator(ready).first().waitFor();
    for (const width of [1280, 900, 360]) {
      await page.setViewportSize({ width, height: 800 });
      assert.deepEqual(await page.evaluate(misfits), [], `#/${path} at ${width} px`);
    }
  }
};
