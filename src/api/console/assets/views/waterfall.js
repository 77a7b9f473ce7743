// The handoffs and tool calls on one time axis.

/** @import { Span } from "../model/spans.js" */
import { clip, duration, glimpse, label, slug } from "../model/format.js";
import { reasonOf } from "../model/reducer.js";
import { isLane } from "../model/spans.js";
import { h, patch } from "../ui/dom.js";
import { callout, facts, mark, placeholder } from "../ui/status.js";
import { windowedList } from "../ui/windowed.js";
import { callDetails } from "./transcript.js";

const TICKS = 8;
/** Deeper spans are indented no further. */
const INDENTS = 8;

/** @param {(laneId: string) => void} reveal is told which lane was chosen */
export function waterfall(reveal) {
  let [origin, now, length] = [0, 0, 1];
  const axis = h("div", { class: "track" });
  const inspector = h("aside", { class: "inspector", tabindex: 0, "aria-label": "Selected span" });
  const list = windowedList({
    id: "span",
    label: "Handoffs and tool calls",
    key: (/** @type {Span} */ span) => JSON.stringify([span.lane.id, !isLane(span) && span.subject.id]),
    cells,
    selected: inspect,
    chosen: (span) => reveal(span.lane.id),
  });
  const title = h("div", { class: "title" }, h("h2", {}, "Waterfall"), axis);
  const element = h("section", { class: "waterfall" }, h("div", { class: "chart" }, title, list.element), inspector);

  /** @param {number} milliseconds */
  const percent = (milliseconds) => `${((100 * milliseconds) / length).toFixed(2)}%`;

  /** @param {Span} span */
  function cells(span) {
    const { name, state, start, end = now } = span.subject;
    const background = isLane(span) && span.lane.background;
    const reason = span.depth > 0 && failureOf(span);
    const title = h(
      "span",
      { class: "subject" },
      mark(state),
      h("span", { class: isLane(span) ? "agent" : "tool" }, name),
      background && h("span", { class: "chip" }, "background"),
      !isLane(span) && h("span", { class: "glimpse" }, glimpse(span.call?.arguments)),
      reason && h("span", { class: "glimpse problem", title: clip(reason, 1000) }, clip(reason, 200)),
    );
    title.style.setProperty("--depth", String(Math.min(span.depth, INDENTS)));
    const bar = h("span", {
      class: `span ${isLane(span) ? "handoff" : "use"} ${slug(state)}${background ? " background" : ""}`,
    });
    bar.style.left = percent(start - origin);
    bar.style.width = percent(end - start);
    return [title, h("span", { class: "track" }, bar), h("span", { class: "faint" }, duration(end - start))];
  }

  /** @type {{subject?: Span["subject"], call?: Span["call"]} | undefined} */
  let inspected;
  /** @param {Span | undefined} span */
  function inspect(span) {
    if (inspected && inspected.subject === span?.subject && inspected.call === span?.call) return;
    inspected = { subject: span?.subject, call: span?.call };
    element.classList.toggle("inspecting", Boolean(span?.call || (span && failureOf(span))));
    if (!span) return patch(inspector, placeholder("Nothing selected", "Pick a row to see its arguments and result."));
    const { name, state, start, end } = span.subject;
    const known = {
      State: label(state),
      Began: `+${duration(start - origin)}`,
      Took: end !== undefined && duration(end - start),
    };
    const reason = failureOf(span);
    const why = reason && callout(slug(state), label(state), clip(reason, 8192));
    patch(inspector, h("h3", {}, name), facts(known), why, ...(span.call ? callDetails(span.call) : []));
  }

  /** @param {Span[]} spans @param {number} time now, or when the last of them ended */
  function show(spans, time) {
    [origin, now] = [spans[0]?.subject.start ?? time, time];
    length = Math.max(1, now - origin);
    const step = tickStep(length);
    const ticks = Array.from({ length: Math.floor(length / step) + 1 }, (_, index) => {
      const tick = h(
        "span",
        {},
        index === 0
          ? "0"
          : duration(index * step)
              .replace(/\.0+ s$/, " s")
              .replace(/ 0[sm]$/, ""),
      );
      tick.style.left = percent(index * step);
      return tick;
    });
    patch(axis, ...ticks);
    element.style.setProperty("--tick", percent(step));
    element.style.setProperty("--rows", String(spans.length));
    list.show(spans);
  }
  return { element, show };
}

/** @param {Span} span */
function failureOf(span) {
  return isLane(span) ? reasonOf(span.lane) : undefined;
}

/** The shortest round step that gives no more than `TICKS` ticks. @param {number} length */
function tickStep(length) {
  const seconds = [
    0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600,
  ];
  const round = seconds.map((step) => step * 1000).find((step) => length / step <= TICKS);
  return round ?? Math.ceil(length / TICKS / 3_600_000) * 3_600_000;
}
