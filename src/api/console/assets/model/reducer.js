// The one reducer. What it gives depends on the events alone, and not on how they were batched, so a replay draws the
// same page as the live stream did. It changes nothing that it was given: views find what is new by identity.

/** @import { Activity, Artifact, Delegation, Event, LaneEvent, Outcome } from "../api/types.js" */
import { addChunk, withBytes } from "./artifacts.js";
import { asks, standing } from "./format.js";
import { addText, withdraw } from "./text.js";

export const MAIN = "";
export const WORKING = "STATE_WORKING";
/** Raw events are kept for the latest this many. */
const EVENTS_KEPT = 200_000;

/**
 * @typedef {object} Passage a bounded stretch of text on one channel
 * @property {"answer" | "status" | "thinking"} kind
 * @property {string} text empty once it has been withdrawn
 * @property {string} lead Markdown that reopens the code block or table which the text continues
 *
 * @typedef {object} Call
 * @property {"call"} kind
 * @property {string} id
 * @property {string} name
 * @property {string} state unspecified if its lane settled with no result for it
 * @property {number} start
 * @property {number} [end]
 * @property {unknown} [arguments]
 * @property {unknown} [result]
 *
 * @typedef {Passage | Call} Item
 *
 * @typedef {object} Lane
 * @property {string} id
 * @property {string} parentId
 * @property {string} name
 * @property {boolean} background
 * @property {string} toolCallId
 * @property {string} delegationId
 * @property {string} state
 * @property {number} start
 * @property {number} [end]
 * @property {Item[]} items
 * @property {Map<string, number>} unanswered where each call that has no result is in `items`
 * @property {Map<string, Artifact>} artifacts
 * @property {Outcome} [outcome]
 * @property {string} [reason] why it failed, where it has no outcome to say so
 * @property {Delegation["resolution"]} [resolution] who closed its question, and how
 *
 * @typedef {object} Run all that is known of a delegation from its events
 * @property {string} agent names the main lane, since a tool may turn the handoff event off
 * @property {Event[]} events
 * @property {number} total how many there have been. Sequences may leap, and so do not tell.
 * @property {Map<string, Lane>} lanes in the order that they opened
 * @property {number} time of the latest event
 * @property {boolean} waits it ended in a question, and its stream goes on with a turn that is not its own
 */

/** Before the first event. @param {string} agent @returns {Run} */
export function emptyRun(agent) {
  return { agent, events: [], total: 0, lanes: new Map(), time: 0, waits: false };
}

/** @param {Run} run @param {Event[]} events the next ones @returns {Run} */
export function reduce(run, events) {
  const lanes = new Map(run.lanes);
  let { time, waits } = run;
  let taken = 0;

  /** The lane, copied the first time that this batch changes it. @param {string} id */
  function edit(id) {
    let lane = lanes.get(id) ?? opened(id, time);
    if (lane === run.lanes.get(id)) {
      const { items, unanswered, artifacts } = lane;
      lane = { ...lane, items: [...items], unanswered: new Map(unanswered), artifacts: new Map(artifacts) };
    }
    lanes.set(id, lane);
    return lane;
  }

  for (const event of events) {
    if (waits && isComplete({ lanes })) break;
    taken++;
    time = Math.max(time, Date.parse(event.time));
    if (lanes.size === 0) Object.assign(edit(MAIN), { name: run.agent, delegationId: event.delegationId });
    // A parent that is known already cannot be the lane's own descendant.
    if (event.lane && !lanes.has(event.lane.id)) {
      const { id, parentId = MAIN } = event.lane;
      lanes.set(id, { ...opened(id, time), parentId: lanes.has(parentId) ? parentId : MAIN });
    }
    const lane = edit(event.laneId ?? MAIN);
    if (event.artifactUpdate) addChunk(lane.artifacts, event.artifactUpdate, event.activities ?? []);
    for (const activity of event.activities ?? []) act(lane, activity, time);
    // A sub-agent inside an agent has no outcome. It fails with its status, or with the result of its call.
    for (const { toolResult: { id = MAIN, isError, result } = {} } of event.activities ?? []) {
      if (isError && id !== MAIN && lanes.has(id)) edit(id).reason ||= inWords(result);
    }
    if (event.statusUpdate && lane.id !== MAIN) noteFailure(lane, event.statusUpdate);
    if (event.lane) report(edit(event.lane.id), event.lane, time);
    if (event.outcome) conclude(lane, event.outcome, time);
    if (event.question && lane.id === MAIN) {
      conclude(lane, { ...event.question, artifacts: [...lane.artifacts.values()] }, time);
      waits = true;
    }
  }
  const all = run.events.concat(events.slice(0, taken));
  const total = run.total + taken;
  return { ...run, events: all.length > EVENTS_KEPT ? all.slice(-EVENTS_KEPT) : all, total, lanes, time, waits };
}

/** Whether the outcome is out and every lane has settled. @param {Pick<Run, "lanes">} run */
export function isComplete({ lanes }) {
  return lanes.size > 0 && [...lanes.values()].every((lane) => lane.end !== undefined);
}

/** What a delegation's record tells without its events. @param {Delegation} delegation @returns {Run} */
export function outline({ id, agent, createTime, endTime = createTime, outcome }) {
  const event = { delegationId: id, sequence: "0" };
  const activities = [{ text: { text: outcome?.text, channel: "CHANNEL_ANSWER" } }];
  const events = [
    { ...event, time: createTime },
    { ...event, time: endTime, outcome, activities },
  ];
  return { ...reduce(emptyRun(agent), events), events: [], total: 0 };
}

/** The run with its open lanes in `state`, for when their events have stopped coming. @param {Run} run @param {string} state */
export function interrupted(run, state) {
  return withLanes(run, (lane) => {
    if (lane.end !== undefined) return lane;
    const stopped = { ...lane, items: [...lane.items] };
    settle(stopped, state, run.time);
    return stopped;
  });
}

/** The run with what became of its questions, which no event tells. @param {Run} run @param {Map<string, Delegation>} askers */
export function resolved(run, askers) {
  return withLanes(run, (lane) => {
    const asker = asks(lane.state) && askers.get(lane.delegationId);
    const state = asker && standing(asker);
    return state && asks(asker.state) && !asks(state) ? { ...lane, state, resolution: asker.resolution } : lane;
  });
}

/** @param {Run} run @param {(lane: Lane) => Lane} change @returns {Run} */
function withLanes(run, change) {
  return { ...run, lanes: new Map([...run.lanes].map(([id, lane]) => [id, change(lane)])) };
}

/** Why a lane did not complete, if that is known. @param {Lane} lane */
export function reasonOf({ state, outcome, reason }) {
  return /FAILED|REJECTED|CANCELED/.test(state) ? (outcome?.error?.message ?? reason) : undefined;
}

/** @param {Lane} lane @param {NonNullable<Event["statusUpdate"]>} update */
function noteFailure(lane, { status: { state = "", message } = {} }) {
  const words = (message?.parts ?? []).map(({ text = "" }) => text).join("");
  if (!words || !/FAILED|REJECTED|CANCELED/.test(state)) return;
  lane.reason = words;
  withdraw(lane.items, words);
}

/** @param {unknown} result */
function inWords(result = "") {
  return typeof result === "string" ? result : JSON.stringify(result);
}

/** @param {string} id @param {number} start @returns {Lane} */
function opened(id, start) {
  const names = { id, parentId: MAIN, name: id, toolCallId: id, delegationId: "" };
  return { ...names, background: false, state: WORKING, start, items: [], unanswered: new Map(), artifacts: new Map() };
}

/** @param {Lane} lane @param {Activity} activity @param {number} time */
function act({ items, unanswered }, { text, toolCall, toolResult }, time) {
  if (text) addText(items, text);
  if (toolCall) {
    const { id = "", name = "" } = toolCall;
    unanswered.set(id, items.length);
    items.push({ kind: "call", id, name, arguments: toolCall.arguments, state: WORKING, start: time });
  }
  if (toolResult) {
    const { id = "", name = "", result, isError } = toolResult;
    const index = unanswered.get(id) ?? items.length;
    const call = /** @type {Call | undefined} */ (items[index]) ?? { kind: "call", id, name, start: time };
    items[index] = { ...call, result, state: isError ? "STATE_FAILED" : "STATE_COMPLETED", end: time };
    unanswered.delete(id);
  }
}

/** @param {Lane} lane @param {LaneEvent} report @param {number} time */
function report(lane, { name, background = false, toolCallId, delegationId = "", state = WORKING }, time) {
  Object.assign(lane, { name: name || lane.name, background, toolCallId: toolCallId || lane.id, delegationId });
  if (state !== WORKING) settle(lane, state, time);
}

/** @param {Lane} lane @param {Outcome} outcome @param {number} time */
function conclude(lane, outcome, time) {
  lane.outcome = outcome;
  lane.artifacts = withBytes(outcome.artifacts ?? [], lane.artifacts);
  // These came as status text, and are shown with the outcome from now on.
  for (const words of [outcome.question, outcome.error?.message]) if (words) withdraw(lane.items, words);
  settle(lane, outcome.state ?? "STATE_UNSPECIFIED", time);
}

/** @param {Lane} lane @param {string} state @param {number} time */
function settle(lane, state, time) {
  lane.state = state;
  lane.end ??= time;
  for (const index of lane.unanswered.values()) {
    const call = /** @type {Call} */ (lane.items[index]);
    lane.items[index] = { ...call, state: "STATE_UNSPECIFIED", end: lane.end };
  }
}
