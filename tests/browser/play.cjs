// Plays one scenario in Chromium: play.cjs FILE/NAME URL. The tests in tests/it/console run it.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");
const { PATIENCE_MS } = require("./expect.cjs");

async function main([scenario, url]) {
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

  async function api(path, body) {
    const post = body && {
      method: "POST",
      body: JSON.stringify(body),
      headers: { "content-type": "application/json" },
    };
    return (await fetch(`${url}v1/${path}`, post)).json();
  }

  /** Starts a delegation and opens its page. */
  async function watch(request, agent = "agent") {
    const { id } = await api(`agents/${agent}:start`, request);
    await page.goto(`${url}#/delegations/${id}`);
    await page.locator(".standing", { hasText: id }).waitFor();
    return id;
  }

  try {
    await require(`./${file}.cjs`)[name]({ page, url, api, watch, faults, cue: (cue) => console.log(`cue: ${cue}`) });
    assert.deepEqual(faults, []);
  } catch (error) {
    const shown = await page.locator("body").innerText();
    console.error(`the page:\n${shown.replace(/\s+/g, " ").slice(0, 1200)}\n`, faults, error);
    process.exitCode = 1;
  }
  await browser.close();
}

main(process.argv.slice(2));
