// The small pieces that tell how things stand.

/** @import { Failure } from "../api/client.js" */
/** @import { Child } from "./dom.js" */
import { clip, count, label, revealed, slug } from "../model/format.js";
import { h } from "./dom.js";

/** Longer JSON is cut short on the page. */
const JSON_LENGTH = 50_000;

/** Each state has its own shape, as well as its colour. @param {string} [state] a `State` or a `Health` */
export function mark(state) {
  return h("span", { class: `mark ${slug(state)}`, role: "img", "aria-label": label(state), title: label(state) });
}

/** @param {string} [state] */
export function badge(state) {
  return h("span", { class: `badge ${slug(state)}` }, h("span", { class: `mark ${slug(state)}` }), label(state));
}

/** What stands in place of content that is not there. @param {string} title @param {Child[]} details */
export function placeholder(title, ...details) {
  return h("div", { class: "placeholder", role: "status" }, h("strong", {}, title), h("p", {}, ...details));
}

/** @param {string} what @param {Failure} failure */
export function failedToLoad(what, failure) {
  return placeholder(`Could not load ${what}`, failure.message, failure.passing && " Trying again…");
}

/** @param {string} tone a state's slug @param {Child} title @param {Child[]} details */
export function callout(tone, title, ...details) {
  return h("div", { class: `callout ${tone}` }, h("strong", {}, title), ...details);
}

/** @param {unknown} value */
function written(value) {
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}

/** A labelled value, or nothing if there is none. @param {string} title @param {unknown} value */
export function json(title, value) {
  if (value === undefined) return undefined;
  const text = written(value);
  const caption =
    text.length > JSON_LENGTH ? `${title} (the first ${JSON_LENGTH.toLocaleString("en")} characters)` : title;
  return h("figure", { class: "json" }, h("figcaption", {}, caption), h("pre", {}, clip(text, JSON_LENGTH)));
}

/** The same for a value that someone decides on, so none of it is hidden. @param {string} title @param {unknown} value */
export function exactJson(title, value) {
  if (value === undefined) return [];
  const text = revealed(written(value));
  const summary = h("summary", {}, `All ${count(text.length, "character")}`);
  const whole = text.length > JSON_LENGTH && h("details", { class: "json fold" }, summary, h("pre", {}, text));
  return [json(title, text), whole];
}

/** Names and values. A name with no value is left out. @param {Record<string, Child>} values */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    ...known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** The first step of a page's path, for screens that are too narrow for the sidebar. */
export function homeCrumb() {
  return h("a", { class: "crumb home", href: "#/" }, "Baton");
}

/** @param {string} kind its class @param {string[]} titles @param {Child[]} rows */
export function table(kind, titles, ...rows) {
  const head = h("thead", {}, h("tr", {}, ...titles.map((title) => h("th", {}, title))));
  return h("table", { class: `list ${kind}` }, head, h("tbody", {}, ...rows));
}
