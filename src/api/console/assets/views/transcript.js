// What one lane has thought, said and called. It shows a bounded window of the items, and follows their end until the
// reader scrolls away.

/** @import { Call, Item, Lane } from "../model/reducer.js" */
import { markdown } from "../markdown/blocks.js";
import { downloadsOf, filename } from "../model/artifacts.js";
import { asked, asks, clip, duration, glimpse, label, owner, slug } from "../model/format.js";
import { reasonOf } from "../model/reducer.js";
import { delegationLink } from "../model/route.js";
import { isEmpty } from "../model/text.js";
import { arrange, h, patch } from "../ui/dom.js";
import { callout, json, mark } from "../ui/status.js";
import { isApproval, questionBody } from "./question.js";

/** This much text weighs as much as one tool call. */
const CHARACTERS_PER_ITEM = 200;
const ATTACHMENTS = 8;
/** How many pixels of what follows the lane are in sight at its end. */
const PEEK = 120;

/** @param {string} name for those who cannot see it @param {number} budget the most items, or their weight in text */
export function transcript(name, budget) {
  const [head, body, end, tail, foot] = [h("div"), h("div", { class: "items" }), h("div"), h("div"), h("div")];
  const parts = [head, body, end, tail, foot];
  const element = h("div", { class: "transcript", tabindex: 0, role: "group", "aria-label": name }, ...parts);
  const earlier = h(
    "button",
    { class: "quiet more", onclick: () => moveTo(reach(from - 1, -1) + 1, true) },
    "Show earlier",
  );
  const later = h("button", { class: "quiet", onclick: () => moveTo(to, false) }, "Show later");
  const latest = h("button", { class: "quiet", onclick: () => moveTo(undefined, true) }, "Jump to latest");
  const onward = h("div", { class: "more" }, later, latest);

  /** @type {Lane | undefined} */
  let lane;
  /** Where the window begins, unless it follows the end. @type {number | undefined} */
  let anchor;
  let [from, to, scrolledTo] = [0, 0, 0];
  /** @type {Map<number, {item: Item, node: HTMLElement}>} */
  let drawn = new Map();

  /** The first place that is beyond the budget, going in one direction. @param {number} start @param {1 | -1} step */
  function reach(start, step) {
    const items = lane?.items ?? [];
    let place = start;
    for (let weight = 0; items[place] && weight < budget; place += step) {
      const item = items[place];
      if (!isEmpty(item)) weight += 1 + (item.kind === "call" ? 0 : item.text.length / CHARACTERS_PER_ITEM);
    }
    return place;
  }

  function draw() {
    const items = lane?.items ?? [];
    if (anchor !== undefined && anchor >= items.length) anchor = undefined;
    from = anchor ?? reach(items.length - 1, -1) + 1;
    to = anchor === undefined ? items.length : reach(from, 1);
    const before = drawn;
    drawn = new Map();
    for (let place = from; place < to; place++) {
      const [item, old] = [items[place], before.get(place)];
      if (isEmpty(item)) continue;
      const node =
        old?.item.kind === item.kind ? old.node : h(item.kind === "call" ? "details" : "div", { class: item.kind });
      if (old?.item !== item) fill(node, item);
      drawn.set(place, { item, node });
    }
    arrange(body, from > 0 && earlier, ...[...drawn.values()].map(({ node }) => node), to < items.length && onward);
    patch(end, ...(lane ? [attachments(lane), ...ending(lane)] : []));
  }

  /** @param {number | undefined} place @param {boolean} atEnd */
  function moveTo(place, atEnd) {
    anchor = place;
    draw();
    element.focus();
    element.scrollTop = atEnd ? bottom() : head.offsetHeight;
    scrolledTo = element.scrollTop;
  }

  /** The scroll position that shows the lane's end. */
  function bottom() {
    return Math.max(0, element.scrollHeight - element.clientHeight - Math.max(0, foot.offsetHeight - PEEK));
  }

  function keepUp() {
    if (anchor !== undefined) return;
    element.scrollTop = bottom();
    scrolledTo = element.scrollTop;
  }

  element.addEventListener("scroll", () => {
    const atEnd = Math.abs(bottom() - element.scrollTop) < 8;
    const movesAway = (element.scrollTop - scrolledTo) * (element.scrollTop - bottom()) > 0;
    if (atEnd && to === lane?.items.length) anchor = undefined;
    else if (!atEnd && movesAway) anchor ??= from;
    scrolledTo = element.scrollTop;
  });
  // Whoever opens a call wants to read it.
  body.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("details:not([open])")) anchor ??= from;
  });
  const resizes = new ResizeObserver(keepUp);
  for (const part of [element, ...parts]) resizes.observe(part);

  return {
    element,
    /** For what comes before the lane's own items. */
    head,
    /** For what belongs to its end. */
    tail,
    /** For what comes after it, and is not followed. */
    foot,
    /** @param {Lane} next */
    show(next) {
      if (next === lane) return;
      lane = next;
      draw();
    },
  };
}

/** @param {HTMLElement} node @param {Item} item */
function fill(node, item) {
  if (item.kind !== "call") return patch(node, ...markdown(item.lead + item.text));
  const isOpen = () => node.hasAttribute("open");
  const draw = () => patch(node, summary(item), isOpen() && h("div", {}, ...callDetails(item)));
  node.ontoggle = draw;
  draw();
}

/** @param {Call} call */
function summary({ name, state, start, end, arguments: given }) {
  return h(
    "summary",
    {},
    mark(state),
    h("span", { class: "tool" }, name || "tool"),
    h("span", { class: "glimpse" }, glimpse(given)),
    h(
      "span",
      { class: "faint" },
      state === "STATE_UNSPECIFIED" ? "no result" : end !== undefined && duration(end - start),
    ),
  );
}

/** @param {Call} call */
export function callDetails({ state, arguments: given, result }) {
  const shown = [json("Arguments", given), json(state === "STATE_FAILED" ? "Error" : "Result", result)];
  return shown.some(Boolean) ? shown : [h("p", { class: "faint" }, "The agent reported no arguments or result.")];
}

/** The names of its files and data. @param {Lane} lane */
function attachments(lane) {
  const files = downloadsOf(lane).filter(({ part }) => part.text === undefined);
  if (files.length === 0) return undefined;
  const href = lane.delegationId ? delegationLink(lane.delegationId, "artifacts") : undefined;
  const chips = files.slice(0, ATTACHMENTS).map((file) => h("a", { class: "chip", href }, filename(file)));
  const more = files.length > ATTACHMENTS && h("span", { class: "faint" }, `+${files.length - ATTACHMENTS}`);
  return h("div", { class: "chips attached" }, h("span", { class: "faint" }, "Attached"), ...chips, more);
}

/** How a lane stands, where its items do not tell. @param {Lane} lane */
function ending(lane) {
  const { state, items, outcome = {}, resolution } = lane;
  const { error, skippedEvents } = outcome;
  const silent = items.every(isEmpty);
  const note = (/** @type {string} */ words) => h("p", { class: "faint" }, words);
  const reason = error?.reason && h("code", {}, error.reason);
  return [
    state === "STATE_WORKING" && silent && note("Waiting for the agent…"),
    state === "STATE_COMPLETED" && silent && note("It completed, with no text."),
    asks(state) &&
      callout(slug(state), isApproval(outcome) ? "Approval required" : label(state), ...questionBody(outcome)),
    /ANSWERED|WITHDRAWN|EXPIRED/.test(state) &&
      callout(slug(state), closing(state, resolution), ...questionBody(outcome)),
    state === "STATE_LOST" && callout("lost", "Lost", "The gateway no longer has this work, so its end is unknown."),
    /FAILED|REJECTED|CANCELED/.test(state) &&
      callout(
        slug(state),
        h("span", {}, error?.code ? "The handoff broke" : label(state), reason),
        clip(reasonOf(lane) ?? "", 8192),
      ),
    Boolean(skippedEvents) &&
      callout(
        "input-required",
        "The answer may have holes",
        `${skippedEvents} of the agent's events could not be read.`,
      ),
  ];
}

/** `Approved by shop · ann`. @param {string} state @param {Lane["resolution"]} resolution */
function closing(state, resolution = {}) {
  const how = resolution.decision ? asked({ decision: { approve: resolution.decision.approve } }) : label(state);
  return [how, owner(resolution)].filter(Boolean).join(" by ");
}
