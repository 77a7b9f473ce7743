// Assertions that wait for the page.

const assert = require("node:assert/strict");
const { readFile } = require("node:fs/promises");
const { setTimeout: sleep } = require("node:timers/promises");

/** It only turns a hang into a failure, and does so before the test that runs the scenario gives up. */
const PATIENCE_MS = 100_000;

/** Runs `check` until it does not throw. */
async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(100);
    }
  }
}

/** The visible text of each match, on one line. */
async function texts(locator) {
  return (await locator.allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
}

/** Waits until the matches show these texts. Each is a whole string, or a pattern. */
function shows(locator, ...expected) {
  return eventually(async () => {
    const seen = await texts(locator);
    const matched = seen.map((text, index) => (expected[index]?.test?.(text) ? expected[index] : text));
    assert.deepEqual(matched, expected);
  });
}

/** Clicks a button, and gives the name and bytes of the file that it saves. */
async function download(button) {
  const [saved] = await Promise.all([button.page().waitForEvent("download"), button.click()]);
  return { name: saved.suggestedFilename(), bytes: await readFile(await saved.path()) };
}

async function send(scope, box, text) {
  await scope.getByRole("textbox", { name: box }).fill(text);
  await scope.getByRole("button", { name: "Send" }).click();
}

async function signIn(page, token) {
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
}

/** The state in a delegation's header. */
const state = (page) => page.locator(".standing .badge");
/** The answers of a conversation. */
const answer = (page) => page.locator(".conversation .items > .answer");
/** The requests in the sidebar. */
const recent = (page) => page.locator(".entry .asked");

module.exports = { PATIENCE_MS, answer, download, eventually, recent, send, shows, signIn, state, texts };
