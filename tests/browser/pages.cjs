// Finding one's way around the console.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { dirname } = require("node:path");
const { answer, eventually, recent, send, shows, signIn, state } = require("./expect.cjs");

async function copied(page, name) {
  await page.evaluate(() => navigator.clipboard.writeText("nothing"));
  await page.getByRole("button", { name }).click();
  return eventually(async () => {
    const text = await page.evaluate(() => navigator.clipboard.readText());
    assert.notEqual(text, "nothing");
    return text;
  });
}

/** The programs whose copied commands are run. A test that has grpcurl says where it is. */
const TOOLS = process.env.GRPCURL ? ["curl", "grpcurl"] : ["curl"];

function shell(command, env) {
  const PATH = process.env.GRPCURL ? `${dirname(process.env.GRPCURL)}:${process.env.PATH}` : process.env.PATH;
  return execFileSync("sh", ["-c", command], { env: { PATH, ...env }, encoding: "utf8", stdio: "pipe" });
}

exports.tryAgent = async ({ page, url, api }) => {
  const [skill] = (await api("agents/agent")).skills;
  await page.goto(url);
  await shows(
    page.locator(".agents tbody tr"),
    RegExp(`^agent Ready A2A 1.0 · JSON-RPC ${skill.name}`),
    /^gone Unavailable .*refused/,
  );
  await page.getByRole("link", { name: "agent", exact: true }).click();
  await shows(page.locator(".skills strong"), skill.name);

  await send(page, "Ask agent", "ask");
  await shows(page.locator(".conversation > .transcript"), "ask Input required Which region?");
  await send(page, "Answer agent", "eu-west");
  await shows(
    page.locator(".conversation > .transcript"),
    /^ask Answered Which region\? \S+ Show details eu-west echo: eu-west$/,
  );
  const [second, first] = (await api("delegations")).delegations;
  assert.equal(second.taskId, first.taskId);

  assert.equal(await page.getByRole("button", { name: "Copy as" }).count(), 0, "an answer cannot be sent again");

  await page.getByRole("link", { name: "Show details" }).click();
  await shows(page.locator(".turn .request"), "eu-west");
  await page.getByRole("textbox", { name: "Follow up with agent" }).waitFor();
  assert.equal(await page.getByRole("textbox").count(), 1, "a question that was answered takes no second answer");
  await page.goBack();

  await send(page, "Follow up with agent", "slow 600");
  await shows(state(page), "Working");
  await page.getByRole("button", { name: "Cancel" }).click();
  await shows(state(page), "Canceled");
  const [third] = (await api("delegations")).delegations;
  assert.deepEqual([third.state, third.request.contextId], ["STATE_CANCELED", first.contextId]);
};

exports.recent = async ({ page, url, api }) => {
  const oldest = await api("agents/agent:delegate", { text: "oldest" });
  await api("agents/agent:delegate", { text: "fail" });
  await api("agents/gone:delegate", { text: "anyone there?" });
  await page.goto(url);
  await shows(recent(page), "anyone there?", "fail", "oldest");
  await page.getByLabel("State", { exact: true }).selectOption("Failed");
  await shows(recent(page), "anyone there?", "fail");
  await page.getByLabel("Agent", { exact: true }).selectOption("agent");
  await shows(recent(page), "fail");
  await page.reload();
  await shows(recent(page), "fail");
  await page.getByLabel("Search delegations").fill("OLDEST");
  await shows(page.locator(".entries"), "Nothing matches Try other filters, or whole words.");
  await page.getByLabel("State", { exact: true }).selectOption("Any state");
  await shows(recent(page), "oldest");

  await page.goto(url);
  await Promise.all(Array.from({ length: 99 }, () => api("agents/agent:delegate", { text: "filler" })));
  await shows(recent(page), ...Array(99).fill("filler"), "anyone there?");
  await page.getByRole("button", { name: "Older" }).click();
  await shows(recent(page), "fail", "oldest");
  await page.reload();
  await shows(recent(page), "fail", "oldest");
  await page.getByRole("button", { name: "Newest" }).click();
  await page.getByLabel("Search delegations").fill(oldest.id);
  await page.keyboard.press("Enter");
  await shows(answer(page), "echo: oldest");
};

exports.copy = async ({ page, url, api, watch }) => {
  const text = `it's "$HOME" \`id\` \\ \u009b\nsecond line`;
  const sent = { text, parts: [{ data: { n: 1 } }], metadata: { team: "o'neill" } };
  const id = await watch({ ...sent, requestId: "once" });
  await shows(state(page), "Completed");
  const { traceId } = await api(`delegations/${id}`);
  assert.equal(
    await page.getByRole("link", { name: "Open trace" }).getAttribute("href"),
    `https://traces.example/t/${traceId}`,
  );
  assert.equal(await copied(page, "Copy link"), `${url}#/delegations/${id}`);

  const ids = new Set([id]);
  for (const tool of TOOLS) {
    const command = await copied(page, `Copy as ${tool}`);
    assert.doesNotMatch(command, /[^\n\P{Cc}]/u);
    const [, again] = /"delegationId": ?"([^"]+)"/.exec(shell(command));
    const { request, state } = await api(`delegations/${again}`);
    assert.deepEqual([request, state], [{ agent: "agent", ...sent }, "STATE_COMPLETED"]);
    ids.add(again);
  }
  assert.equal(ids.size, 1 + TOOLS.length);
};

exports.keyboard = async ({ page, url, api }) => {
  const { keyboard } = page;
  await api("agents/agent:delegate", { text: "tools" });
  await page.goto(url);
  const agent = page.getByRole("link", { name: "agent", exact: true });
  await agent.waitFor();
  for (const key of ["Tab", "Enter", "Tab", "Enter"]) await keyboard.press(key);
  await page.getByRole("textbox", { name: "Ask agent" }).waitFor();
  await keyboard.type("mjust a key");
  await keyboard.press("Enter");
  await shows(answer(page), "echo: just a key");
  await shows(recent(page), "just a key", "tools");

  for (const key of ["Escape", "j"]) await keyboard.press(key);
  await shows(answer(page), "The server runs v3.1.8.");
  await shows(page.locator(".conversation .status"));
  const tabTo = (locator) =>
    eventually(async () => {
      await keyboard.press("Tab");
      assert.ok(await locator.evaluate((element) => element === document.activeElement));
    });
  await keyboard.press("2");
  await shows(page.locator(".tabs [aria-current]"), "Waterfall");
  await tabTo(page.getByRole("listbox"));
  await keyboard.press("End");
  await shows(page.locator(".waterfall .inspector h3"), "version_service__version");
  await keyboard.press("4");
  await shows(page.locator(".tabs [aria-current]"), /^Events/);
  await tabTo(page.getByRole("listbox"));
  for (const key of ["Home", "ArrowDown", "ArrowUp"]) await keyboard.press(key);
  await shows(page.locator(".events .inspector"), /^Event 1 .*"handoff"/);
  await keyboard.press("k");
  await shows(answer(page), "echo: just a key");
  await keyboard.type("/tools");
  await shows(recent(page), "tools");
  for (const key of ["Escape", "?"]) await keyboard.press(key);
  await page.getByRole("dialog", { name: "Keyboard shortcuts" }).waitFor();
  await keyboard.press("Escape");

  const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128);
  assert.equal(await isDark(), false);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.equal(await isDark(), true);
  await keyboard.press("t");
  await page.reload();
  await shows(answer(page), "echo: just a key");
  assert.equal(await isDark(), false);

  await page.setViewportSize({ width: 380, height: 700 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380);
  await keyboard.press("a");
  await agent.waitFor();
};

exports.failures = async ({ page, url, watch }) => {
  const ending = page.locator(".conversation > .transcript");
  await watch({ text: "fail" });
  await shows(ending, /^fail Failed ?AGENT_FAILED [^.]*The quota is used up\. Try again$/);
  await watch({ text: "reject" });
  await shows(ending, /^reject Rejected ?AGENT_REJECTED [^.]*That is not my job\.$/);
  await watch({ text: "auth" });
  await shows(ending, "auth Auth required Sign in first.");
  await watch({ text: "hello" }, "gone");
  await shows(ending, /^hello The handoff broke ?AGENT_UNREACHABLE agent "gone"/);
  await page.locator('.delegation[data-live="false"]').waitFor();
  await shows(page.getByRole("alert").filter({ hasText: /./ }));

  await page.goto(`${url}#/agents/gone`);
  await shows(page.locator(".callout"), /^It cannot be used now .*refused/);
  await page.goto(`${url}#/agents/%zz`);
  await shows(page.locator("main .placeholder"), /^No such agent/);
  await page.goto(`${url}#/delegations/nothing`);
  await shows(page.locator("main .placeholder"), /^No such delegation/);

  await page.goto(`${url}#/agents/agent`);
  await page.route("**/v1/agents/*:start", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await send(page, "Ask agent", "sent once");
  await shows(page.locator(".composer .callout"), "Could not send The gateway does not answer.");
  await page.getByRole("button", { name: "Send" }).click();
  await shows(answer(page), "echo: sent once");
  await shows(recent(page), "sent once", "hello", "auth", "reject", "fail");
};

exports.states = async ({ page, url, cue }) => {
  const notes = page.locator(".placeholder strong");
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  await page.route("**/v1/**", (route) => released.then(() => route.continue()));
  await page.goto(url);
  await shows(notes, "Loading delegations…", "Loading agents…");
  release();
  await shows(notes, "No delegations yet", "No agents");
  await shows(page.locator("#connection"), "Connected");

  cue("stop");
  await shows(page.locator("#outage"), /^Disconnected The gateway does not answer\. Trying again/);
  await page.evaluate(() => location.assign("#/delegations/some"));
  await shows(notes, "No delegations yet", "Could not load the delegation");
  cue("start");
  await shows(notes, "No delegations yet", "No such delegation");
  await shows(page.locator("#outage"), "");
  await shows(page.locator("#connection"), "Connected");
};

exports.demo = async ({ page, url }) => {
  await page.goto(url);
  await shows(page.locator(".agents .wide"), ...Array(8).fill(/^Scripted demo agent/));
  await page.locator(".entry", { hasText: "supervisor" }).last().click();
  await shows(page.locator(".panel h3"), /./, /./, /./, "postmortem");
  await shows(answer(page), /^Release v2.14.0 slowed checkout down .* in the background\.$/);
  await shows(page.getByRole("article", { name: "postmortem" }), /background .*Draft PM-231 is ready/);
  await page.getByRole("article", { name: "logs" }).getByRole("link").click();
  await shows(page.locator("h1"), "logs");
  await page.getByRole("link", { name: "Parent" }).click();
  await shows(page.locator("h1"), "supervisor");
  // It does it again, and the sub-agents' own delegations stay out of the list.
  await eventually(async () => assert.ok((await page.locator(".entry", { hasText: "supervisor" }).count()) > 1));
  await shows(page.locator(".entry strong").filter({ hasNotText: /supervisor|oncall/ }));
};

exports.token = async ({ page, url }) => {
  const [ann, bob] = ["ann-0123456789abcdef", "bob-0123456789abcdef"];
  const addresses = [];
  page.on("request", (request) => addresses.push(request.url()));
  await page.goto(url);
  await shows(page.locator("dialog h2"), "This gateway needs a token");
  await signIn(page, "not-a-key-of-anyone");
  await shows(page.locator("dialog .callout strong"), "That token was refused");
  await signIn(page, ann);
  await shows(page.locator(".agents tbody th"), "agent");
  await page.getByRole("link", { name: "agent", exact: true }).click();
  await send(page, "Ask agent", "tokens 3");
  await shows(answer(page), "t0 t1 t2");
  await page.reload();
  await shows(answer(page), "t0 t1 t2");
  for (const tool of TOOLS) {
    const command = await copied(page, `Copy as ${tool}`);
    assert.ok(!command.includes(ann), command);
    assert.match(shell(command, { BATON_TOKEN: ann }), /STATE_COMPLETED/);
  }

  await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Sign out" }).click()]);
  await signIn(page, bob);
  await shows(page.locator(".placeholder strong"), "No delegations yet", "No such delegation");
  assert.doesNotMatch(
    [...addresses, await page.evaluate(() => JSON.stringify(localStorage) + document.cookie)].join(),
    /0123456789abcdef/,
  );
};
