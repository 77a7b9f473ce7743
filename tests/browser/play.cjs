// Plays one scenario in Chromium: play.cjs FILE/NAME URL. The tests in tests/it/console run it.
// With an empty URL, the scenario sets its own stage.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");
const { PATIENCE_MS } = require("./expect.cjs");
const { Stage } = require("./stage.cjs");

async function main([scenario, address]) {
  const stage = address ? undefined : await new Stage().open();
  const url = address || stage.url;
  const [file, name] = scenario.split("/");
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic"],
  });
  const context = await browser.newContext({
    viewport: { width: 1440, height: 900 },
    reducedMotion: "reduce",
    permissions: ["clipboard-read", "clipboard-write"],
  });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();

  // In every scenario the page throws nothing, keeps to its policy, and asks nothing of another origin.
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  context.on("request", (request) => request.url().startsWith(url) || faults.push(`a request to ${request.url()}`));

  async function api(path, body, token) {
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    const post = body && { method: "POST", body: JSON.stringify(body) };
    return (await fetch(`${url}v1/${path}`, { headers, ...post })).json();
  }

  /** Starts a delegation and opens its page. */
  async function watch(request, agent = "agent") {
    const { id } = await api(`agents/${agent}:start`, request);
    await page.goto(`${url}#/delegations/${id}`);
    await page.locator(".standing", { hasText: id }).waitFor();
    return id;
  }

  try {
    const cue = (cue) => console.log(`cue: ${cue}`);
    await require(`./${file}.cjs`)[name]({ page, url, api, watch, faults, cue, stage });
    assert.deepEqual(faults, []);
  } catch (error) {
    const shown = await page.locator("body").innerText();
    console.error(`the page:\n${shown.replace(/\s+/g, " ").slice(0, 1200)}\n`, faults, error);
    process.exitCode = 1;
  }
  await browser.close();
  if (!stage) return;
  await stage.close();
  // The stage's own servers still listen.
  process.exit();
}

main(process.argv.slice(2));
