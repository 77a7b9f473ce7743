// One delegation's page. Events go through the reducer once a frame, and the views are drawn from what it gives.

/** @import { Delegation, Event, Outcome } from "../api/types.js" */
/** @import { App, Page } from "../main.js" */
import { Failure } from "../api/client.js";
import { follow } from "../api/follow.js";
import { poll } from "../api/poll.js";
import { followTurns } from "../api/turns.js";
import { downloads } from "../model/artifacts.js";
import { asks, standing } from "../model/format.js";
import { emptyRun, interrupted, isComplete, MAIN, outline, reduce, resolved } from "../model/reducer.js";
import { isLane, spans } from "../model/spans.js";
import { arrange, eachFrame, h, patch } from "../ui/dom.js";
import { callout, failedToLoad, placeholder } from "../ui/status.js";
import { artifactList } from "./artifacts.js";
import { conversation } from "./conversation.js";
import { rawEvents } from "./events.js";
import { header } from "./header.js";
import { lanePanels } from "./lanes.js";
import { inInbox } from "./question.js";
import { waterfall } from "./waterfall.js";

const RETRY_MS = 2000;
/** How often the lengths of running work are drawn again. */
const TICK_MS = 200;
/** How many sub-agents' questions are looked up at a time. */
const LOOKUPS = 12;

/** @param {App} app @param {AbortSignal} signal @returns {Page} */
export function delegationPage(app, signal) {
  const element = h("div", { class: "page delegation" }, placeholder("Loading the delegation…"));
  const { name: id } = app.route;
  document.title = "Baton";
  if (app.started?.id === id) return { element, draw: watch(app, app.started, element, signal) };

  let draw = () => {};
  const loaded = new AbortController();
  poll(
    RETRY_MS,
    AbortSignal.any([signal, loaded.signal]),
    () => app.client.delegation(id),
    (answer) => {
      if (!(answer instanceof Failure && answer.passing)) loaded.abort();
      draw =
        answer instanceof Failure ? () => patch(element, absence(app, answer)) : watch(app, answer, element, signal);
      draw();
    },
  );
  return { element, draw: () => draw() };
}

/** @param {App} app @param {Failure} failure */
function absence({ gateway }, failure) {
  if (failure.status !== 404) return failedToLoad("the delegation", failure);
  return gateway?.temporary
    ? placeholder(
        "The demo keeps nothing",
        "It forgets its work when it stops. To keep it, use ",
        h("code", {}, "baton serve"),
        ".",
      )
    : placeholder("No such delegation", "It is no longer kept, it is another caller's, or its id is wrong.");
}

/**
 * Fills `root` and keeps it up to date. Returns the function that draws it.
 *
 * @param {App} app @param {Delegation} delegation @param {HTMLElement} root @param {AbortSignal} signal
 */
function watch(app, delegation, root, signal) {
  const { id, agent } = delegation;
  const top = header(app, delegation);
  const talk = conversation(app, delegation);
  const panels = lanePanels(app);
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
  /** Stands in for events that are gone. @type {typeof run | undefined} */
  let summary;
  /** The state of the open lanes while no events can come. @type {string | undefined} */
  let interruption;
  /** @type {Delegation[]} */
  let turns = [];
  /** @type {Failure | undefined} */
  let unlisted;
  /** The latest records of this turn and of the sub-agents that asked. */
  let records = new Map([[id, delegation]]);
  /** Sub-agents of other callers, which stay as their events tell. */
  const unreadable = new Set();
  let derived = derive(run);
  let isListed = false;
  let live = true;
  const turnEnded = new AbortController();
  const redraw = eachFrame(draw);

  function current() {
    if (waiting.length > 0) [run, waiting] = [reduce(run, waiting), []];
    if (run.waits && isComplete(run)) turnEnded.abort();
    return run;
  }

  /** @param {typeof run} told by the events */
  function derive(told) {
    const shown = resolved(interruption ? interrupted(told, interruption) : told, records);
    return { inputs: [told, interruption, records], shown, spans: spans(shown), files: downloads(shown) };
  }

  function draw() {
    if (signal.aborted) return;
    const told = summary ?? current();
    if ([told, interruption, records].some((input, index) => input !== derived.inputs[index])) derived = derive(told);
    const { shown } = derived;
    const running = !isComplete(shown);
    // A replay of work that has ended must not stretch to today.
    const now = running && !delegation.endTime ? nextTick(Math.max(Date.now(), shown.time)) : shown.time;
    const { tab } = app.route;
    body.dataset.tab = tab;
    root.dataset.live = String(live);
    listTurns(told.lanes.get(MAIN)?.outcome);
    top.show(shown, now, derived.files.length, records.get(id) ?? delegation);
    if (tab === "overview") {
      talk.show(turns, unlisted, shown.lanes.get(MAIN));
      panels.show(derived.spans.filter(isLane).slice(1), now);
    }
    if (tab === "overview" || tab === "waterfall") chart.show(derived.spans, now);
    if (tab === "artifacts") files.show(derived.files, running);
    if (tab === "events") raw.show(run);
  }

  /** @param {Delegation[]} latest */
  function note(latest) {
    if (latest.length > 0) records = new Map([...records, ...latest.map((it) => /** @type {const} */ ([it.id, it]))]);
    redraw();
  }

  /** Begins once the conversation has a name. @param {Outcome} [outcome] */
  function listTurns(outcome) {
    const contextId = delegation.contextId ?? delegation.request?.contextId ?? outcome?.contextId;
    const taskId = delegation.taskId ?? outcome?.taskId;
    if (isListed || !(contextId || taskId)) return;
    isListed = true;
    followTurns(app.client, { ...delegation, contextId, taskId }, signal, (answer) => {
      [turns, unlisted] = answer instanceof Failure ? [turns, answer] : [answer, undefined];
      note(turns.filter((turn) => turn.id === id));
    });
  }

  /** The sub-agents' questions that may have been closed, or opened again, since they were last looked up. */
  async function lookUpQuestions() {
    const askers = [...run.lanes.values()].filter((lane) => lane.id !== MAIN && lane.delegationId && asks(lane.state));
    const isStale = (/** @type {string} */ asker) => {
      const record = records.get(asker);
      return !unreadable.has(asker) && (!record || asks(standing(record))) !== Boolean(inInbox(app, asker));
    };
    const stale = askers.map((lane) => lane.delegationId).filter(isStale);
    return (await Promise.all(stale.slice(-LOOKUPS).map(lookUp))).flat();
  }

  /** @param {string} asker */
  async function lookUp(asker) {
    const record = await app.client.delegation(asker).catch(Failure.of);
    if (record instanceof Failure && !record.passing) unreadable.add(asker);
    return record instanceof Failure ? [] : [record];
  }

  /** @param {Failure} failure */
  function withoutEvents(failure) {
    if (failure.status === 404) return lost();
    const title =
      failure.reason === "EVENTS_NOT_KEPT" ? "Its events are no longer kept" : "Could not follow the events";
    patch(notice, callout("input-required", title, `${failure.message}. Only its outcome can be shown.`));
    interruption = undefined;
    const ended = new AbortController();
    poll(
      RETRY_MS,
      AbortSignal.any([signal, ended.signal]),
      () => app.client.delegation(id),
      (answer) => {
        if (answer instanceof Failure ? !answer.passing : answer.endTime) ended.abort();
        if (!(answer instanceof Failure)) summary = outline(answer);
        else if (answer.status === 404) lost();
        redraw();
      },
    );
  }

  function lost() {
    const why = delegation.detached ? "It was erased, or is no longer kept." : "Attached work ends with its gateway.";
    patch(notice, callout("lost", "The gateway no longer has this delegation", why));
    if (current().lanes.size === 0) summary ??= outline(delegation);
    interruption = "STATE_LOST";
  }

  const ticking = setInterval(redraw, TICK_MS);
  follow(app.client, id, AbortSignal.any([signal, turnEnded.signal]), {
    take(events) {
      waiting = waiting.concat(events);
      if (events.some(({ outcome, question, laneId }) => question || (outcome && (!laneId || asks(outcome.state))))) {
        app.refresh();
      }
      redraw();
    },
    restart() {
      [run, waiting] = [emptyRun(agent), []];
    },
    complete: () => isComplete(current()),
    connection(failure) {
      const hope = delegation.detached
        ? "It goes on from where it stopped."
        : "If its gateway stopped, the work is lost.";
      patch(notice, failure && callout("input-required", "Reconnecting", `The stream of events broke. ${hope}`));
      interruption = failure && "STATE_DISCONNECTED";
    },
  })
    .then(app.refresh, withoutEvents)
    .finally(() => {
      live = false;
      clearInterval(ticking);
      redraw();
    });
  poll(RETRY_MS, signal, lookUpQuestions, (found) => found instanceof Failure || note(found));
  draw();
  return draw;
}

/** Time moves in steps, so that a token does not move every bar of the waterfall. @param {number} time */
function nextTick(time) {
  return Math.ceil(time / TICK_MS) * TICK_MS;
}
