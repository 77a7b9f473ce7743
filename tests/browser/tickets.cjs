// A service's own page, which has tickets and no key.

const assert = require("node:assert/strict");

const { GATEWAY, KEY } = process.env;

/** What the page's own server does. */
async function serve(path, body = {}) {
  const headers = { authorization: `Bearer ${KEY}`, "content-type": "application/json" };
  return (await fetch(GATEWAY + path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

exports.crossOrigin = async ({ page, url, faults }) => {
  // Not the console, whose policy forbids other origins.
  await page.goto(`${url}healthz`);

  const { id } = await serve("/v1/agents/agent:start", { text: "go" });
  const { path, ticket } = await serve(`/v1/delegations/${id}:ticket`);
  const follow = (address) =>
    new Promise((resolve) => {
      const source = new EventSource(address);
      let answer = null;
      source.onmessage = ({ data }) => (answer = JSON.parse(data).outcome?.text ?? answer);
      source.onerror = () => source.readyState === EventSource.CLOSED && resolve(answer);
    });
  assert.equal(await page.evaluate(follow, GATEWAY + path), null);
  assert.equal(await page.evaluate(follow, `${GATEWAY}${path}?ticket=${ticket}`), "ok");

  const chat = async ([gateway, { path, ticket }]) => {
    const headers = { authorization: `Bearer ${ticket}`, "content-type": "application/json" };
    const input = { threadId: "one", runId: "run", messages: [{ id: "m", role: "user", content: "go" }] };
    return (await fetch(gateway + path, { method: "POST", headers, body: JSON.stringify(input) })).text();
  };
  const events = await page.evaluate(chat, [GATEWAY, await serve("/v1/agents/agent:ticket", { user: "ann" })]);
  assert.match(events, /"delta":"ok"[\s\S]*RUN_FINISHED/);

  // Requests to another origin are this scenario's purpose. None holds the key.
  assert.ok(faults.splice(0).every((fault) => fault.startsWith(`a request to ${GATEWAY}/`) && !fault.includes(KEY)));
};
