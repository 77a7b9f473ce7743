// One delegation's page. Events go through the reducer once a frame, and the views are drawn from what it gives.

/** @import { Delegation, Event } from "../api/types.js" */
/** @import { App, Page } from "../main.js" */
import { Failure } from "../api/client.js";
import { follow } from "../api/follow.js";
import { poll } from "../api/poll.js";
import { downloads } from "../model/artifacts.js";
import { emptyRun, isComplete, MAIN, reduce } from "../model/reducer.js";
import { isLane, spans } from "../model/spans.js";
import { arrange, eachFrame, h, patch } from "../ui/dom.js";
import { callout, failedToLoad, placeholder } from "../ui/status.js";
import { artifactList } from "./artifacts.js";
import { conversation } from "./conversation.js";
import { rawEvents } from "./events.js";
import { header } from "./header.js";
import { lanePanels } from "./lanes.js";
import { waterfall } from "./waterfall.js";

const RETRY_MS = 2000;
/** How often the lengths of running work are drawn again. */
const TICK_MS = 200;
const TURNS = "20";

/** @param {App} app @param {AbortSignal} signal @returns {Page} */
export function delegationPage(app, signal) {
  const element = h("div", { class: "page delegation" }, placeholder("Loading the delegation…"));
  let draw = () => {};
  const loaded = new AbortController();
  document.title = "Baton";
  const { name: id } = app.route;
  poll(
    RETRY_MS,
    AbortSignal.any([signal, loaded.signal]),
    () => app.client.delegation(id),
    (answer) => {
      if (!(answer instanceof Failure && answer.passing)) loaded.abort();
      if (!(answer instanceof Failure)) draw = watch(app, answer, element, signal);
      else if (answer.status !== 404) patch(element, failedToLoad("the delegation", answer));
      else
        patch(
          element,
          placeholder("No such delegation", "It is no longer kept, it is another caller's, or its id is wrong."),
        );
    },
  );
  return { element, draw: () => draw() };
}

/**
 * Fills `root` and keeps it up to date. Returns the function that draws it.
 *
 * @param {App} app @param {Delegation} delegation @param {HTMLElement} root @param {AbortSignal} signal
 */
function watch(app, delegation, root, signal) {
  const { id, agent } = delegation;
  const top = header(app, delegation);
  const talk = conversation(app);
  const panels = lanePanels();
  const files = artifactList(app);
  const raw = rawEvents();
  const chart = waterfall(panels.reveal);
  const notice = h("div", { role: "alert" });
  const body = h("div", { class: "views" }, talk.element, panels.element, chart.element, files.element, raw.element);
  arrange(root, top.element, notice, body);
  document.title = `${agent} · ${id.slice(-8)} · Baton`;

  let run = emptyRun(agent);
  /** @type {Event[]} */
  let waiting = [];
  let derived = { of: run, spans: spans(run), files: downloads(run) };
  /** @type {Delegation[]} */
  let turns = [];
  /** Stands in for events that are gone. @type {typeof run | undefined} */
  let summary;
  let live = true;
  const redraw = eachFrame(draw);

  function current() {
    if (waiting.length > 0) [run, waiting] = [reduce(run, waiting), []];
    return run;
  }

  function draw() {
    if (signal.aborted) return;
    const shown = summary ?? current();
    if (derived.of !== shown) derived = { of: shown, spans: spans(shown), files: downloads(shown) };
    const running = !isComplete(shown);
    // A replay of work that has ended must not stretch to today.
    const now = running && !delegation.endTime ? nextTick(Math.max(Date.now(), shown.time)) : shown.time;
    const { tab } = app.route;
    body.dataset.tab = tab;
    root.dataset.live = String(live);
    top.show(shown, now, derived.files.length);
    if (tab === "overview") {
      talk.show(delegation, turns, shown.lanes.get(MAIN));
      panels.show(derived.spans.filter(isLane).slice(1), now);
    }
    if (tab === "overview" || tab === "waterfall") chart.show(derived.spans, now);
    if (tab === "artifacts") files.show(derived.files, running);
    if (tab === "events") raw.show(run);
  }

  async function loadTurns(/** @type {string} */ contextId) {
    // The page is whole without the other turns, so a failure to list them is not worth a word.
    const page = await app.client.delegations({ agent, contextId, pageSize: TURNS }).catch(() => undefined);
    turns = page?.delegations?.reverse() ?? turns;
    redraw();
  }

  /** @param {Failure} failure */
  function lost(failure) {
    const title =
      failure.reason === "EVENTS_NOT_KEPT" ? "Its events are no longer kept" : "Could not follow the events";
    patch(notice, callout("input-required", title, `${failure.message}. Only its outcome can be shown.`));
    const ended = new AbortController();
    poll(
      RETRY_MS,
      AbortSignal.any([signal, ended.signal]),
      () => app.client.delegation(id),
      (answer) => {
        if (answer instanceof Failure) return answer.passing || ended.abort();
        if (answer.endTime) ended.abort();
        summary = { ...reduce(emptyRun(agent), outline(answer)), events: [] };
        redraw();
      },
    );
  }

  const ticking = setInterval(redraw, TICK_MS);
  follow(app.client, id, signal, {
    take(events) {
      waiting = waiting.concat(events);
      if (events.some((event) => event.outcome && !event.laneId)) app.refresh();
      redraw();
    },
    complete: () => isComplete(current()),
    connection(failure) {
      patch(
        notice,
        failure &&
          callout("input-required", "Reconnecting", "The stream of events broke. It goes on from where it stopped."),
      );
    },
  })
    .then(app.refresh, lost)
    .finally(() => {
      live = false;
      clearInterval(ticking);
      redraw();
    });
  if (delegation.contextId) loadTurns(delegation.contextId);
  draw();
  return draw;
}

/** Time moves in steps, so that a token does not move every bar of the waterfall. @param {number} time */
function nextTick(time) {
  return Math.ceil(time / TICK_MS) * TICK_MS;
}

/** The least events that tell what a delegation's record does. @param {Delegation} delegation @returns {Event[]} */
function outline({ id, createTime, endTime = createTime, outcome }) {
  const event = { delegationId: id, sequence: "0" };
  const activities = [{ text: { text: outcome?.text, channel: "CHANNEL_ANSWER" } }];
  return [
    { ...event, time: createTime },
    { ...event, time: endTime, outcome, activities },
  ];
}
