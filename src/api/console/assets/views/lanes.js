// A panel for each sub-agent, a page of them at a time.

/** @import { App } from "../main.js" */
/** @import { Span } from "../model/spans.js" */
import { asks, clip, duration } from "../model/format.js";
import { WORKING } from "../model/reducer.js";
import { delegationLink } from "../model/route.js";
import { arrange, h, patch } from "../ui/dom.js";
import { mark } from "../ui/status.js";
import { answerSlot, inInbox } from "./question.js";
import { transcript } from "./transcript.js";

const PANELS = 12;
const BUDGET = 40;

/** @param {App} app */
export function lanePanels(app) {
  const tally = h("span", { class: "faint" });
  const range = h("span", { class: "faint" });
  const onlyRunning = h("input", { type: "checkbox", oninput: () => turn(-page) });
  const back = h("button", { class: "quiet", onclick: () => turn(-1) }, "Previous");
  const forth = h("button", { class: "quiet", onclick: () => turn(1) }, "Next");
  const pager = h("div", { class: "pager" }, h("label", {}, onlyRunning, "Running only"), range, back, forth);
  const grid = h("div", { class: "panels" });
  const element = h(
    "section",
    { class: "lanes" },
    h("div", { class: "title" }, h("h2", {}, "Sub-agents"), tally, pager),
    grid,
  );

  /** @type {Span[]} */
  let all = [];
  let [page, now] = [0, 0];
  /** @type {Map<string, ReturnType<typeof panel>>} */
  let panels = new Map();

  /** @param {number} pages */
  function turn(pages) {
    page += pages;
    draw();
  }

  function draw() {
    const running = all.filter(({ lane }) => lane.state === WORKING);
    const listed = onlyRunning.checked ? running : all;
    page = Math.max(0, Math.min(page, Math.ceil(listed.length / PANELS) - 1));
    const shown = listed.slice(page * PANELS, (page + 1) * PANELS);
    element.hidden = all.length === 0;
    pager.hidden = all.length <= PANELS;
    [back.disabled, forth.disabled] = [page === 0, (page + 1) * PANELS >= listed.length];
    patch(tally, running.length > 0 ? `${running.length} of ${all.length} running` : String(all.length));
    patch(range, shown.length > 0 ? `${page * PANELS + 1}–${page * PANELS + shown.length}` : "None");

    const before = panels;
    panels = new Map(shown.map(({ lane }) => [lane.id, before.get(lane.id) ?? panel(app, lane.name)]));
    arrange(grid, ...[...panels.values()].map((each) => each.element));
    for (const span of shown) {
      const parent = span.depth > 1 ? all.find(({ lane }) => lane.id === span.lane.parentId) : undefined;
      panels.get(span.lane.id)?.show(span, parent?.lane.name, now);
    }
  }

  return {
    element,
    /** @param {Span[]} lanes all but the main one @param {number} time */
    show(lanes, time) {
      [all, now] = [lanes, time];
      draw();
    },
    /** Brings a lane's panel into sight. @param {string} id */
    reveal(id) {
      const index = all.findIndex(({ lane }) => lane.id === id);
      if (index < 0) return;
      onlyRunning.checked = false;
      turn(Math.floor(index / PANELS) - page);
      for (const [each, { element }] of panels) element.classList.toggle("chosen", each === id);
      panels.get(id)?.element.scrollIntoView({ block: "nearest" });
    },
  };
}

/** @param {App} app @param {string} name */
function panel(app, name) {
  const header = h("header");
  const text = transcript(`What ${name} did`, BUDGET);
  const form = answerSlot(app);
  const element = h("article", { class: "panel", "aria-label": name }, header, text.element, form.element);

  /** @param {Span} span @param {string | undefined} parent its name, unless it is the main lane @param {number} now */
  function show({ lane, call }, parent, now) {
    const { delegationId, state, background, start, end = now } = lane;
    const given = /** @type {Record<string, unknown> | undefined} */ (call?.arguments);
    const task = [given?.description, given?.text, given?.prompt].find((words) => typeof words === "string");
    patch(
      header,
      mark(state),
      h("h3", {}, delegationId ? h("a", { href: delegationLink(delegationId) }, lane.name) : lane.name),
      background && h("span", { class: "chip" }, "background"),
      parent && h("span", { class: "chip" }, `under ${parent}`),
      h("span", { class: "glimpse", title: task && clip(task, 1000) }, task && clip(task, 200)),
      h("span", { class: "faint" }, duration(end - start)),
    );
    text.show(lane);
    form.show(asks(state) ? inInbox(app, delegationId) : undefined);
  }
  return { element, show };
}
