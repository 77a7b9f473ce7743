// Gateways that die under an open page.

const assert = require("node:assert/strict");
const { answer, eventually, shows, state } = require("./expect.cjs");

const agents = { agent: { url: process.env.SDK_AGENT } };

exports.lost = async ({ page, url, api, stage }) => {
  const gateway = await stage.gateway({ agents });
  const call = api("agents/agent:delegate", { text: "slow 600" });
  const broken = assert.rejects(call);
  const cancel = page.getByRole("button", { name: "Cancel" });
  const complaint = page.getByText("Could not cancel");
  await page.goto(url);
  await page.locator(".entry").click();
  await shows(state(page), "Working");
  await page.route("**/*:cancel", (route) => route.abort());
  await cancel.click();
  await complaint.waitFor();

  await gateway.kill();
  await broken;
  await shows(state(page), "Disconnected");
  await gateway.start();
  await shows(state(page), "Lost");
  await shows(page.locator(".delegation > [role=alert]"), /^The gateway no longer has this delegation Attached/);
  assert.deepEqual([await cancel.count(), await complaint.count()], [0, 0]);
  await page.getByRole("button", { name: "Try again" }).click();
  await shows(state(page), "Working");
};

exports.takeover = async ({ page, watch, stage }) => {
  const config = { agents, journal: { valkey_url: await stage.valkey(), valkey_lease: "3s" } };
  const owner = await stage.gateway(config);
  await watch({ text: "tokens 200 100" });
  await shows(answer(page), /^t0 t1/);
  await owner.kill();
  await shows(page.locator(".delegation > [role=alert]"), /^Reconnecting/);
  await stage.gateway(config);
  await shows(state(page), "Completed");
  await shows(answer(page), Array.from({ length: 200 }, (_, token) => `t${token}`).join(" "));
  await eventually(async () => assert.equal(await page.getByRole("alert").filter({ hasText: /./ }).count(), 0));
};

exports.demo = async ({ page, watch, stage }) => {
  const demo = await stage.demo();
  await watch({ text: "When?" }, "metrics");
  await shows(state(page), "Completed");
  await demo.kill();
  await stage.demo();
  await page.reload();
  await shows(page.locator("main .placeholder strong"), "The demo keeps nothing");
};

exports.forgotten = async ({ page, url, api, stage }) => {
  await stage.gateway({ agents });
  const { id } = await api("agents/agent:delegate", { text: "kept" });
  // The page has read an event that the gateway does not have, as after a failover of its store.
  const activities = [{ text: { text: "forgotten", channel: "CHANNEL_ANSWER" } }];
  const event = { delegationId: id, sequence: "1000", time: new Date().toISOString(), activities };
  await page.route("**/events?*", (route) => route.fulfill({ body: `data: ${JSON.stringify(event)}\n\n` }), {
    times: 1,
  });
  await page.goto(`${url}#/delegations/${id}/events`);
  await shows(page.locator(".events .row > :first-child").first(), "1");
  await page.getByRole("link", { name: "Overview" }).click();
  await shows(answer(page), "echo: kept");
  await shows(page.locator(".delegation > [role=alert]"), "");
};
