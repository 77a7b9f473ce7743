// Watching work while it runs.

const assert = require("node:assert/strict");
const { answer, download, eventually, shows, texts } = require("./expect.cjs");

const eventCount = (page) =>
  page.evaluate(() => Number(document.querySelector(".tabs a:last-child")?.textContent.replace(/\D/g, "")));

async function reloadGivesTheSamePage(page) {
  const snapshot = () => page.evaluate(() => document.querySelector("main").outerHTML);
  const before = await eventually(async () => {
    const first = await snapshot();
    await page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))));
    assert.equal(await snapshot(), first);
    return first;
  });
  await page.reload();
  await eventually(async () => assert.equal(await snapshot(), before));
}

exports.lanes = async ({ page, watch, cue }) => {
  // The lengths of running work are the one thing that the clock decides.
  await page.clock.setFixedTime(Date.now());
  const [reader, indexer] = ["reader", "indexer"].map((name) => page.getByRole("article", { name }));
  const marks = (panel) => panel.getByRole("img").evaluateAll((all) => all.map((mark) => mark.ariaLabel));
  const id = await watch({ text: "Is it paid?" });
  await shows(page.locator(".conversation .thinking"), "Two jobs, at once.");

  cue("spawn");
  await shows(page.locator(".conversation .status"), "The order is **pa");
  await shows(
    reader,
    /^reader Read the order \S+ m?s Look it up\. get_order order: 9007199254740993 \S+ m?s It is paid\.$/,
  );
  await shows(page.locator(".waterfall .subject"), "agent", "indexer background", "scan", "reader", /^get_order/);
  await reloadGivesTheSamePage(page);

  cue("answer");
  await shows(page.locator(".standing .badge"), "Completed", "1 in the background");
  await shows(answer(page), "The order is paid.");
  await shows(page.locator(".conversation .status"));
  assert.deepEqual(
    [await marks(reader), await marks(indexer)],
    [
      ["Completed", "Completed"],
      ["Working", "Working"],
    ],
  );
  await reloadGivesTheSamePage(page);

  cue("finish");
  await shows(page.locator(".standing .badge"), "Completed");
  await shows(indexer, /Indexed\.$/);
  assert.deepEqual(await marks(indexer), ["Completed", "Completed"]);
  await page.locator('.delegation[data-live="false"]').waitFor();
  await reloadGivesTheSamePage(page);
  await reader.locator("summary").click();
  await shows(reader.locator("pre"), '{ "order": 9007199254740993 }', '{ "paid": true }');

  // However the events are batched, the reducer gives the same, and leaves what it was given alone.
  const results = await page.evaluate(async (id) => {
    const { emptyRun, reduce } = await import("./console/model/reducer.js");
    const stream = await (await fetch(`v1/delegations/${id}/events`)).text();
    const events = [...stream.matchAll(/^data: (.*)$/gm)].map(([, data]) => JSON.parse(data));
    const spell = (run) => JSON.stringify(run, (_, value) => (value instanceof Map ? [...value] : value));
    return events.map((_, size) => {
      let run = emptyRun("agent");
      for (let at = 0; at < events.length; at += size + 1) {
        const [earlier, before] = [run, spell(run)];
        run = reduce(run, events.slice(at, at + size + 1));
        if (spell(earlier) !== before) return `batch ${at} of size ${size + 1} changed the state before it`;
      }
      return spell(run);
    });
  }, id);
  assert.ok(results.length > 20);
  assert.equal(new Set(results).size, 1);
};

exports.reconnect = async ({ page, watch, cue }) => {
  await watch({ text: "go" });
  await shows(answer(page), "one");
  await page.route("**/events?*", (route) => route.abort());
  cue("cut");
  await shows(page.locator(".delegation > [role=alert]"), /^Reconnecting/);
  await page.unroute("**/events?*");
  await shows(answer(page), "one two three");
  await shows(page.locator(".delegation > [role=alert]"), "");
  await page.getByRole("link", { name: "Events" }).click();
  await shows(page.locator(".events .row > :first-child"), "1", "2", "3", "4", "5", "6", "7");
};

exports.eventSource = async ({ page, url, api, cue }) => {
  const { id } = await api("agents/agent:start", { text: "go" });
  const responses = [];
  page.on("response", (response) => response.url().endsWith("/events") && responses.push(response));
  await page.goto(url);
  const source = await page.evaluateHandle((id) => {
    const source = Object.assign(new EventSource(`/v1/delegations/${id}/events`), { seen: [] });
    source.onmessage = ({ lastEventId, data }) =>
      source.seen.push([lastEventId, JSON.parse(data).activities?.[0].text.text]);
    return source;
  }, id);
  await eventually(async () => assert.equal(await source.evaluate(({ seen }) => seen.length), 3));
  cue("cut");
  await eventually(async () => assert.ok(await source.evaluate(({ readyState }) => readyState === EventSource.CLOSED)));

  const seen = await source.evaluate(({ seen }) => seen);
  assert.deepEqual(
    [seen.map(([id]) => id).join(), seen.map(([, text]) => text).join("")],
    ["1,2,3,4,5,6,7", "one two three"],
  );
  const asked = async (response) => [await response.request().headerValue("last-event-id"), response.status()];
  await eventually(async () =>
    assert.deepEqual(await Promise.all(responses.map(asked)), [
      [null, 200],
      ["3", 200],
      ["7", 204],
    ]),
  );
};

exports.notKept = async ({ page, url, cue }) => {
  await page.goto(url);
  await page.locator(".entry").click();
  await shows(page.locator(".delegation > [role=alert]"), /^Its events are no longer kept .*journal\.memory_size/);
  cue("finish");
  await shows(answer(page), "The end.");
  await shows(page.locator(".standing .badge"), "Completed");
};

exports.many = async ({ page, watch, cue }) => {
  const EVENTS = 50_042;
  const reaches = (count) => eventually(async () => assert.ok((await eventCount(page)) >= count));
  async function isBounded() {
    const [elements, characters] = await page.evaluate(() => [
      document.querySelectorAll("*").length,
      document.body.textContent.length,
    ]);
    assert.ok(elements < 4000 && characters < 100_000, `${elements} elements, ${characters} characters`);
    return elements;
  }
  await watch({ text: "go" });
  await reaches(2);
  cue("flood");
  for (const [stage, count] of [
    ["third", 17_000],
    ["two thirds", 34_000],
    ["seen", EVENTS],
  ]) {
    await reaches(count);
    await isBounded();
    cue(stage);
  }

  const conversation = page.locator(".conversation");
  const [earlier, later] = ["Show earlier", "Show later"].map((words) => conversation.getByText(words));
  while (await earlier.count()) await earlier.dispatchEvent("click");
  const read = await texts(answer(page));
  while (await later.count()) {
    await later.dispatchEvent("click");
    read.push(...(await texts(answer(page))));
    await isBounded();
  }
  assert.ok(
    read.join(" ") === Array.from({ length: 20_000 }, (_, token) => `t${token}`).join(" "),
    "the answer differs",
  );
  await page.locator(".waterfall .windowed").press("End");
  await page.keyboard.press("Enter");
  await shows(page.locator(".waterfall [aria-selected=true] .tool"), "step19_499");
  assert.equal(await page.locator(".waterfall [aria-selected=true]").getAttribute("aria-posinset"), "10021");
  await shows(page.locator(".panel.chosen .call:last-child .tool"), "step19_499");
  cue("read");

  await page.keyboard.press("4");
  await page.locator(".events .windowed").press("End");
  await shows(page.locator(".events .inspector"), RegExp(`^Event ${EVENTS} .*"t19999 "`));
  await isBounded();
  const { bytes } = await download(page.locator(".events").getByText("Download"));
  const sequences = String(bytes)
    .trimEnd()
    .split("\n")
    .map((line) => Number(JSON.parse(line).sequence));
  assert.ok(sequences.length === EVENTS && sequences.every((sequence, index) => sequence === index + 1));
  await page.getByLabel("Filter events").fill("step7_123");
  await shows(page.locator(".events .row .glimpse"), "call step7_123 n: 123", "result step7_123 ok");
  assert.match((await download(page.locator(".events").getByText("Download"))).name, /-filtered\.jsonl$/);
  await page.locator(".tabs a").first().click();
  cue("listed");

  // The figures in docs/console.md. They are printed, and nothing depends on them.
  const session = await page.context().newCDPSession(page);
  async function cost(work) {
    await session.send("Performance.enable", { timeDomain: "threadTicks" });
    const before = await metrics();
    await work();
    const after = await metrics();
    await session.send("Performance.disable");
    return { milliseconds: 1000 * (after.TaskDuration - before.TaskDuration) };
  }
  async function metrics() {
    const { metrics } = await session.send("Performance.getMetrics");
    return Object.fromEntries(metrics.map(({ name, value }) => [name, value]));
  }
  await page.keyboard.press("a");
  await page.locator(".agents").waitFor();
  const replay = await cost(() => page.goBack().then(() => reaches(EVENTS)));
  console.log(`replay: ${replay.milliseconds.toFixed(0)} ms, ${await isBounded()} elements`);
  cue("trickle");
  const frames = await page.evaluateHandle(() => {
    const frames = { count: 0 };
    new MutationObserver(() => frames.count++).observe(document.querySelector(".tabs"), {
      childList: true,
      subtree: true,
      characterData: true,
    });
    return frames;
  });
  const live = await cost(() => reaches(EVENTS + 300));
  console.log(`live: ${(live.milliseconds / (await frames.evaluate(({ count }) => count))).toFixed(1)} ms a frame`);
};
