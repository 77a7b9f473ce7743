// The lanes and tool calls as one tree, flattened in the order that the waterfall draws it.

/** @import { Call, Lane, Run } from "./reducer.js" */
import { MAIN } from "./reducer.js";

/**
 * A handoff, or a tool call. A call that spawned a lane is one span with it.
 *
 * @typedef {object} Span
 * @property {Lane | Call} subject
 * @property {Lane} lane the subject, or the lane that it is in
 * @property {Call} [call]
 * @property {number} depth
 */

/** @param {Run} run @returns {Span[]} */
export function spans({ lanes }) {
  const main = lanes.get(MAIN);
  if (!main) return [];
  const children = Map.groupBy([...lanes.values()].slice(1), (lane) => lane.parentId);
  const flat = [];
  /** @type {Span[]} */
  const stack = [{ subject: main, lane: main, depth: 0 }];
  for (let span = stack.pop(); span; span = stack.pop()) {
    flat.push(span);
    if (!isLane(span)) continue;
    const below = within(span.lane, children.get(span.lane.id) ?? [], span.depth + 1);
    for (const next of below.reverse()) stack.push(next);
  }
  return flat;
}

/** @param {Span} span */
export function isLane({ subject, lane }) {
  return subject === lane;
}

/** @param {Lane} lane @param {Lane[]} children @param {number} depth */
function within(lane, children, depth) {
  /** @type {Span[]} */
  const found = children.map((child) => ({ subject: child, lane: child, depth }));
  const spawned = new Map(found.map((span) => [span.lane.toolCallId, span]));
  for (const item of lane.items) {
    if (item.kind !== "call") continue;
    const child = spawned.get(item.id);
    if (child) child.call = item;
    else found.push({ subject: item, lane, call: item, depth });
  }
  return children.length > 0 ? found.sort((a, b) => a.subject.start - b.subject.start) : found;
}
