// Callers and users: who is signed in, what they find, and what they have spent.

const assert = require("node:assert/strict");
const { generateKeyPairSync, sign } = require("node:crypto");
const { answer, eventually, recent, send, shows, signIn } = require("./expect.cjs");

const agents = { agent: { url: process.env.SDK_AGENT } };
const key = (name) => `${name}-0123456789abcdef`;
const caller = (name, more) => ({ agents: ["*"], api_keys: [key(name)], ...more });

/** Sends a message that reaches the gateway only once that refuses the token which `spoil` gives. */
async function sendTooLate(page, api, text, spoil) {
  async function delay(route) {
    await page.keyboard.type("a draft");
    const token = await spoil();
    await eventually(async () => assert.equal((await api("gateway", undefined, token)).error?.code, 401));
    await route.continue({ headers: { ...route.request().headers(), authorization: `Bearer ${token}` } });
  }
  await page.route("**/v1/agents/*:start", delay, { times: 1 });
  const [reply] = await Promise.all([page.waitForResponse("**/v1/agents/*:start"), send(page, "Follow up", text)]);
  assert.equal(reply.status(), 401);
}

exports.revoked = async ({ page, url, api, stage }) => {
  const gateway = await stage.gateway({ agents, callers: { ann: caller("ann"), bob: caller("bob") } });
  await page.goto(`${url}#/agents/agent`);
  await signIn(page, key("ann"));
  await send(page, "Ask agent", "a secret");
  await shows(answer(page), "echo: a secret");
  await page.getByLabel("Search delegations").fill("secret");
  await sendTooLate(page, api, "another secret", () => {
    gateway.configure({ agents, callers: { bob: caller("bob") } });
    return key("ann");
  });

  await Promise.all([page.waitForEvent("load"), signIn(page, key("bob"))]);
  await shows(page.locator("#identity"), "bob");
  await shows(page.locator(".placeholder strong"), "No delegations yet", "No such delegation");
  assert.doesNotMatch(
    await page.evaluate(() => location.href + document.body.textContent + JSON.stringify(sessionStorage)),
    /secret|draft/,
  );
  assert.deepEqual(await api("delegations", undefined, key("bob")), {});
};

exports.expired = async ({ page, url, api, stage }) => {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const file = stage.file(
    "jwks.json",
    JSON.stringify({ keys: [{ ...publicKey.export({ format: "jwk" }), kid: "one" }] }),
  );
  const jwt = { issuer: "https://issuer.test", audience: "baton", subjects: ["*"], per_user: true, jwks: { file } };
  function token(sub, seconds) {
    const claims = { iss: jwt.issuer, aud: "baton", sub, exp: Math.floor(Date.now() / 1000) + seconds };
    const parts = [{ alg: "ES256", kid: "one" }, claims].map((part) =>
      Buffer.from(JSON.stringify(part)).toString("base64url"),
    );
    const signature = sign("sha256", Buffer.from(parts.join(".")), { key: privateKey, dsaEncoding: "ieee-p1363" });
    return [...parts, signature.toString("base64url")].join(".");
  }
  /** Leaves the page's token two seconds. The gateway allows a minute more for clocks that differ. */
  async function age() {
    const aging = token("ann", -58);
    await page.evaluate((aging) => sessionStorage.setItem("baton.token", aging), aging);
    return aging;
  }
  await stage.gateway({ agents, callers: { people: { agents: ["*"], jwt } } });
  await page.goto(`${url}#/agents/agent`);
  await signIn(page, token("ann", 3600));
  await send(page, "Ask agent", "first");
  await shows(answer(page), "echo: first");

  // The same person goes on where they were, and their message is sent once.
  await sendTooLate(page, api, "second", age);
  await shows(page.locator("dialog .callout"), /expired/);
  await signIn(page, token("ann", 3600));
  await shows(answer(page), "echo: first", "echo: second");
  await shows(recent(page), "second", "first");
  assert.equal(await page.locator("textarea").inputValue(), "a draft");

  // Another person of the same caller does not.
  await age();
  await Promise.all([page.waitForEvent("load"), signIn(page, token("bob", 3600))]);
  await shows(page.locator("#identity"), "people · bob");
  await shows(page.locator(".placeholder strong"), "No delegations yet", "No such delegation");
};

exports.search = async ({ page, url, api, stage }) => {
  const scripted = await stage.agent((text, task) =>
    text === "break" ? task.status("FAILED", { text: "The disk is full." }) : task.status("COMPLETED", { text: "ok" }),
  );
  await stage.gateway({ agents: { agent: { url: scripted.url } } });
  const old = await api("agents/agent:delegate", { text: "find the zebra", user: "ann" });
  await api("agents/agent:delegate", { text: "break", user: "Ann Lee", labels: { team: "travel", tier: "gold" } });
  await api("agents/agent:delegate", { text: "other", labels: { tier: "gold" } });
  for (let batch = 0; batch < 10; batch++) {
    await Promise.all(Array.from({ length: 30 }, () => api("agents/agent:delegate", { text: "filler" })));
  }
  await page.goto(url);
  const field = page.getByLabel("Search delegations");
  for (const words of ["Zebra", old.traceId, old.contextId, old.id, "user:ann", "zebra user:ann"]) {
    await field.fill(words);
    await shows(recent(page), "find the zebra");
    await field.fill("disk full");
    await shows(recent(page), "break");
  }
  for (const words of ['user:"Ann Lee"', "label:team=travel label:tier=gold"]) {
    await field.fill(words);
    await shows(recent(page), "break");
  }
  await field.fill("zebra user:bob");
  await shows(page.locator(".entries strong"), "Nothing matches");
};

exports.administrator = async ({ page, url, api, stage }) => {
  await stage.gateway({ agents, callers: { shop: caller("shop"), platform: caller("platform", { admin: true }) } });
  for (const [text, user] of [
    ["one", "ann"],
    ["two", "ann"],
    ["three", "bob"],
    ["four", "cy"],
  ]) {
    await api("agents/agent:delegate", { text, user }, key("shop"));
  }
  const erase = page.getByRole("button", { name: "Erase", exact: true });
  await page.goto(url);
  await signIn(page, key("platform"));
  await shows(page.locator(".entry .owner"), "shop · cy", "shop · bob", "shop · ann", "shop · ann");
  for (const [text, choice, ...left] of [
    ["three", "Keep", "four", "three", "two", "one"],
    ["three", "Erase this delegation", "four", "two", "one"],
    ["two", "Erase all work for ann", "four"],
  ]) {
    await page.locator(".entry", { hasText: text }).click();
    await shows(answer(page), `echo: ${text}`);
    await shows(page.locator(".subbar .facts"), /Caller shop User (ann|bob)/);
    assert.equal(await page.getByRole("textbox").count(), 0, "the conversation is another caller's");
    await erase.click();
    await Promise.all([
      choice !== "Keep" && page.waitForEvent("load"),
      page.getByRole("button", { name: choice }).click(),
    ]);
    await shows(recent(page), ...left);
  }
  assert.equal((await api("delegations", undefined, key("shop"))).delegations.length, 1);

  await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Sign out" }).click()]);
  await signIn(page, key("shop"));
  await shows(page.locator("#identity"), "shop");
  await page.locator(".entry").click();
  await shows(answer(page), "echo: four");
  assert.equal(await erase.count(), 0);
};

exports.brokenErasure = async ({ page, url, api, stage }) => {
  const gateway = await stage.gateway({ agents, callers: { platform: caller("platform", { admin: true }) } });
  const { id } = await api("agents/agent:start", { text: "one" }, key("platform"));
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const nextErasure = (handle) => page.route(`**/v1/delegations/${id}`, handle, { times: 1 });
  await page.goto(`${url}#/delegations/${id}`);
  await signIn(page, key("platform"));
  await shows(answer(page), "echo: one");

  // The dialog is closed while it waits, and then the gateway dies.
  await nextErasure(async (route) => {
    await page.keyboard.press("Escape");
    await gateway.kill();
    await route.continue();
  });
  await press("Erase");
  await press("Erase this delegation");
  await shows(page.locator("#notice strong"), "Not all of it is erased");
  await gateway.start();

  // The work is erased, and the reply is lost.
  await nextErasure((route) => route.fetch().then(() => route.abort()));
  await press("Erase");
  await press("Erase this delegation");
  await shows(page.locator("dialog .callout strong"), "Not all of it is erased");
  await Promise.all([page.waitForEvent("load"), press("Erase this delegation")]);
  await shows(page.locator(".entries strong"), "No delegations yet");
};

exports.spend = async ({ page, url, api, stage }) => {
  const usage = { input_tokens: 100_000, output_tokens: 10_000 };
  const scripted = await stage.agent((_, task) => task.status("COMPLETED", { text: "ok" }, { usage }));
  await stage.gateway({
    agents: {
      dear: { url: scripted.url, price: { input: 10, output: 50 } },
      cheap: { url: scripted.url, price: { input: 1 } },
    },
    callers: {
      shop: caller("shop", { budget: { cost: 10, delegations: 3, per: "month" } }),
      platform: caller("platform", { admin: true }),
    },
  });
  for (const [name, agent, user] of [
    ["shop", "dear", "ann"],
    ["shop", "dear", "bob"],
    ["shop", "cheap", "bob"],
    ["platform", "cheap"],
  ]) {
    await api(`agents/${agent}:delegate`, { text: "go", user }, key(name));
  }
  const rows = page.locator(".totals tbody tr");
  const total = "Total 4 400,000 40,000 3.20";
  await page.goto(`${url}#/spend`);
  await signIn(page, key("platform"));
  await shows(rows, "dear 2 200,000 20,000 3.00", "cheap 2 200,000 20,000 0.20", total);
  await shows(page.locator(".budget"), /^shop renews .* Cost 3\.10 of 10\.00 Delegations 3 of 3, used up$/);
  // The scale goes up to 4.00, in 200 pixels.
  const heights = (series) =>
    page.locator(`.day .series-${series}`).evaluateAll((all) => all.reduce((sum, it) => sum + it.offsetHeight, 0));
  await shows(page.locator(".scale span"), "4.00", "2.00", "0.00");
  assert.ok(Math.abs((await heights(0)) - 150) <= 2 && Math.abs((await heights(1)) - 10) <= 2);

  await page.getByRole("link", { name: "By caller" }).click();
  await shows(rows, /^shop 3 .* 3\.10$/, /^platform 1 .* 0\.10$/, total);
  await page.getByRole("link", { name: "By user" }).click();
  await shows(rows, /^bob 2 .* 1\.60$/, /^ann 1 .* 1\.50$/, /^No user 1 /, total);
  await page.getByLabel("Measure").selectOption("Delegations");
  await page.getByLabel("Period").selectOption("Last 7 days");
  await eventually(async () => assert.equal(await page.locator(".day").count(), 7));
  await shows(page.locator(".daily figcaption"), "Delegations by day UTC");
};
