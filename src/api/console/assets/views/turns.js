// The turns on one side of the open one, each whole, as its record tells it.

/** @import { Delegation } from "../api/types.js" */
/** @import { App } from "../main.js" */
import { Failure } from "../api/client.js";
import { isAbridged, wholeTurn } from "../api/turns.js";
import { asked, clip, count, moment } from "../model/format.js";
import { MAIN, outline, resolved } from "../model/reducer.js";
import { delegationLink } from "../model/route.js";
import { arrange, h, patch } from "../ui/dom.js";
import { transcript } from "./transcript.js";

/** The list grows by this many turns at a time. */
const TURNS = 40;
const BUDGET = 200;
const REQUEST_LENGTH = 8192;

/** What the caller said. A long message is folded. @param {Delegation} turn */
export function requestOf({ request }) {
  const words = asked(request);
  if (words.length <= REQUEST_LENGTH) return h("p", { class: "request" }, words);
  return h("details", { class: "request" }, h("summary", {}, clip(words, 200)), words);
}

/** @param {App} app @param {"earlier" | "later"} side */
export function turnList(app, side) {
  const element = h("div");
  const more = h("button", { class: "quiet more", onclick: showMore }, `Show ${side} turns`);
  /** @type {Delegation[]} */
  let all = [];
  let most = TURNS;
  /** @type {Map<string, ReturnType<typeof turnView>>} */
  let views = new Map();

  function showMore() {
    most += TURNS;
    draw();
  }

  function draw() {
    const shown = side === "earlier" ? all.slice(-most) : all.slice(0, most);
    views = new Map(shown.map(({ id }) => [id, views.get(id) ?? turnView(app, id)]));
    for (const turn of shown) views.get(turn.id)?.show(turn);
    const [elements, button] = [[...views.values()].map((view) => view.element), all.length > most && more];
    arrange(element, ...(side === "earlier" ? [button, ...elements] : [...elements, button]));
  }

  return {
    element,
    /** @param {Delegation[]} turns oldest first */
    show(turns) {
      all = turns;
      draw();
    },
  };
}

/** @param {App} app @param {string} id */
function turnView(app, id) {
  const text = transcript("Turn", BUDGET);
  const element = h("div", { class: "turn" }, text.element);
  /** @type {Delegation | Failure | undefined} */
  let whole;
  /** @type {Delegation | undefined} */
  let summary;
  let drawn = "";

  function draw() {
    if (!summary) return;
    const record = whole instanceof Failure ? undefined : whole;
    const { request, outcome } = record ?? summary;
    const lane = resolved(outline({ ...summary, outcome }), new Map([[id, summary]])).lanes.get(MAIN);
    const lanes = summary.lanes?.length;
    const link = h("a", { href: delegationLink(id) }, lanes ? `Show ${count(lanes, "lane")}` : "Show details");
    const cut = whole instanceof Failure && h("span", { class: "problem" }, `Shown in part: ${whole.message}`);
    patch(text.head, requestOf({ ...summary, request }));
    if (lane) text.show(lane);
    patch(text.tail, h("p", { class: "about faint" }, moment(summary.createTime), link, cut));
  }

  return {
    element,
    /** @param {Delegation} turn its summary */
    async show(turn) {
      const version = JSON.stringify([turn.state, turn.questionState, turn.lanes?.length]);
      if (version === drawn) return;
      [summary, drawn] = [turn, version];
      draw();
      if (!turn.outcome || !isAbridged(turn)) return;
      whole = await wholeTurn(app.client, id).catch(Failure.of);
      draw();
    },
  };
}
