// The raw events, as the API sent them.

/** @import { Activity, Event } from "../api/types.js" */
/** @import { Run } from "../model/reducer.js" */
import { clip, count, glimpse, label, slug } from "../model/format.js";
import { emptyRun, MAIN } from "../model/reducer.js";
import { h, patch } from "../ui/dom.js";
import { json, placeholder } from "../ui/status.js";
import { windowedList } from "../ui/windowed.js";
import { save } from "./artifacts.js";

const KINDS = ["handoff", "task", "statusUpdate", "artifactUpdate", "message", "lane", "outcome", "question"];

export function rawEvents() {
  let run = emptyRun("");
  /** The events that match, of those up to a sequence. Only newer ones need to be searched. */
  let found = { words: "", through: 0, events: /** @type {Event[]} */ ([]) };
  const search = h("input", {
    type: "search",
    placeholder: "Filter events",
    "aria-label": "Filter events",
    oninput: draw,
  });
  const tally = h("span", { class: "faint" });
  const inspector = h("aside", { class: "inspector", tabindex: 0, "aria-label": "Selected event" });
  const list = windowedList({ id: "event", label: "Events", key: (event) => event.sequence, cells, selected: inspect });
  const title = h(
    "div",
    { class: "title" },
    search,
    tally,
    h("button", { class: "quiet", onclick: download }, "Download"),
  );
  const element = h("section", { class: "events" }, h("div", { class: "chart" }, title, list.element), inspector);

  /** @param {Event} event */
  function cells(event) {
    const offset = (Date.parse(event.time) - (run.lanes.get(MAIN)?.start ?? 0)) / 1000;
    return [
      h("span", { class: "faint" }, event.sequence),
      h("span", { class: "faint" }, `+${offset.toFixed(3)}`),
      h("span", {}, laneName(event)),
      h("span", { class: "muted" }, kind(event)),
      h("span", { class: "glimpse" }, gist(event)),
    ];
  }

  /** @param {Event} event */
  function laneName({ laneId = MAIN }) {
    return run.lanes.get(laneId)?.name ?? "";
  }

  /** @type {Event | undefined | null} */
  let inspected = null;
  /** @param {Event | undefined} event */
  function inspect(event) {
    if (event === inspected) return;
    inspected = event;
    patch(
      inspector,
      event
        ? json(`Event ${event.sequence}`, event)
        : placeholder("Nothing selected", "Pick an event to see its JSON."),
    );
  }

  function matching() {
    const words = search.value.trim().toLowerCase();
    if (!words) return run.events;
    if (words !== found.words) found = { words, through: 0, events: [] };
    const first = Number(run.events[0]?.sequence ?? 0);
    const fresh = run.events.filter((event) => Number(event.sequence) > found.through);
    const holds = (/** @type {Event} */ event) =>
      `${laneName(event)} ${JSON.stringify(event)}`.toLowerCase().includes(words);
    const kept = found.events.filter((event) => Number(event.sequence) >= first);
    found = { words, through: Number(run.events.at(-1)?.sequence ?? 0), events: kept.concat(fresh.filter(holds)) };
    return found.events;
  }

  function draw() {
    const shown = matching();
    const cut = run.total > run.events.length ? "the latest " : "";
    patch(
      tally,
      `${shown === run.events ? "" : `${shown.length.toLocaleString("en")} of `}${cut}${count(run.events.length, "event")}`,
    );
    list.show(shown);
  }

  function download() {
    const shown = matching();
    save(
      `${run.events[0]?.delegationId ?? "events"}${shown === run.events ? "" : "-filtered"}.jsonl`,
      shown.map((event) => `${JSON.stringify(event)}\n`),
    );
  }

  return {
    element,
    /** @param {Run} latest */
    show(latest) {
      if (latest.total < run.total) found = { words: "", through: 0, events: [] };
      run = latest;
      draw();
    },
  };
}

/** @param {Event} event */
function kind(event) {
  return KINDS.find((name) => name in event) ?? "activities";
}

/** @param {Event} event */
function gist({ activities, handoff, task, statusUpdate, artifactUpdate, lane, outcome }) {
  const state = lane?.state ?? outcome?.state ?? (task ?? statusUpdate)?.status?.state;
  if (activities && !lane && !outcome) return activities.slice(0, 4).map(activity).join("  ");
  return handoff?.agent ?? artifactUpdate?.artifact?.name ?? (state ? label(state) : "");
}

/** @param {Activity} activity */
function activity({ text, toolCall, toolResult }) {
  if (toolCall) return `call ${toolCall.name ?? ""} ${glimpse(toolCall.arguments)}`;
  if (toolResult)
    return `${toolResult.isError ? "error" : "result"} ${toolResult.name ?? ""} ${glimpse(toolResult.result)}`;
  return text ? `${slug(text.channel)} ${JSON.stringify(clip(text.text ?? "", 200))}` : "";
}
