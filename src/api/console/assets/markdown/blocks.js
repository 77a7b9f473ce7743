// Markdown as DOM nodes. No markup is ever parsed: the elements come from this file, and all else is text.

import { h } from "../ui/dom.js";
import { inline } from "./inline.js";
import { closesFence, FENCE, isTableRule } from "./split.js";

/** Quotes and lists that are nested deeper stay text. */
const DEPTH = 12;
const COLUMNS = 64;

const HEADING = /^ {0,3}(#{1,6})(?:\s+|$)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const BULLET = /^( {0,3})(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;

/** Reads the block that begins at `at`, if it is of this kind, and tells where the next one begins.
 * @typedef {(lines: string[], at: number, depth: number) => [Node, number] | undefined} Reader */

/** @param {string} text */
export function markdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}

/** @param {string[]} lines @param {number} depth @returns {Node[]} */
function blocks(lines, depth) {
  const nodes = [];
  const readers = depth < DEPTH ? [code, heading, rule, quote, list, table] : [];
  for (let at = until(lines, 0, isFilled); at < lines.length; at = until(lines, at, isFilled)) {
    let block;
    for (const read of readers) block ??= read(lines, at, depth);
    block ??= paragraph(lines, at);
    nodes.push(block[0]);
    at = block[1];
  }
  return nodes;
}

/** @type {Reader} */
const code = (lines, at) => {
  const [, indent, fence] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return undefined;
  // One that is not closed yet is still arriving.
  const end = until(lines, at + 1, (line) => closesFence(line, fence));
  const text = lines.slice(at + 1, end).map((line) => outdent(line, indent.length));
  return [h("pre", {}, h("code", {}, text.join("\n"))), end + 1];
};

/** The page has its own first and second levels. @type {Reader} */
const heading = (lines, at) => {
  const [marker, hashes] = HEADING.exec(lines[at]) ?? [];
  if (!marker) return undefined;
  const tag = hashes.length < 3 ? "h3" : hashes.length === 3 ? "h4" : "h5";
  return [h(tag, {}, ...inline(lines[at].slice(marker.length).replace(/ #+$/, ""))), at + 1];
};

/** @type {Reader} */
const rule = (lines, at) => (RULE.test(lines[at]) ? [h("hr"), at + 1] : undefined);

/** @type {Reader} */
const quote = (lines, at, depth) => {
  const end = until(lines, at, (line) => !QUOTE.test(line));
  const inside = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return end > at ? [h("blockquote", {}, ...blocks(inside, depth + 1)), end] : undefined;
};

/** @type {Reader} */
const list = (lines, at, depth) => {
  let bullet = BULLET.exec(lines[at]);
  if (!bullet) return undefined;
  const start = bullet[2];
  const element = start ? h("ol", { start }) : h("ul");
  let next = at;
  while (bullet && !bullet[2] === !start && !RULE.test(lines[next])) {
    const [marker, indent] = bullet;
    // Models often indent what belongs to an item by less than its marker's width.
    const end = until(lines, next + 1, (line) => isFilled(line) && indentOf(line) < indent.length + 2);
    const rest = lines.slice(next + 1, end).map((line) => outdent(line, marker.length));
    const first = lines[next].slice(marker.length).replace(/^\[([ xX])\] /, (_, mark) => (mark === " " ? "☐ " : "☑ "));
    element.append(h("li", {}, ...blocks([first, ...rest], depth + 1)));
    next = end;
    bullet = BULLET.exec(lines[next] ?? "");
  }
  return [element, next];
};

/** @type {Reader} */
const table = (lines, at) => {
  if (!beginsTable(lines, at)) return undefined;
  const sides = cells(lines[at + 1]).map((dashes) =>
    dashes.endsWith(":") ? (dashes.startsWith(":") ? "center" : "right") : undefined,
  );
  const row = (/** @type {"th" | "td"} */ tag, /** @type {string} */ line) =>
    h("tr", {}, ...cells(line).map((cell, column) => h(tag, { class: sides[column] }, ...inline(cell))));
  const end = until(lines, at + 2, (line) => !line.includes("|"));
  const body = h("tbody", {}, ...lines.slice(at + 2, end).map((line) => row("td", line)));
  return [h("div", { class: "table" }, h("table", {}, h("thead", {}, row("th", lines[at])), body)), end];
};

/** @param {string[]} lines @param {number} at @returns {[Node, number]} */
function paragraph(lines, at) {
  const ends = (/** @type {string} */ line, /** @type {number} */ index) =>
    !isFilled(line) ||
    [FENCE, HEADING, RULE, QUOTE, BULLET].some((begins) => begins.test(line)) ||
    beginsTable(lines, index);
  const end = until(lines, at + 1, ends);
  return [h("p", {}, ...inline(lines.slice(at, end).join("\n").trim())), end];
}

/** @param {string[]} lines @param {number} at */
function beginsTable(lines, at) {
  if (!lines[at].includes("|") || !isTableRule(lines[at + 1])) return false;
  const columns = cells(lines[at]).length;
  return columns <= COLUMNS && columns === cells(lines[at + 1]).length;
}

/** @param {string} line */
function cells(line) {
  const inside = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inside.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @param {string[]} lines @param {number} from @param {(line: string, index: number) => boolean} found */
function until(lines, from, found) {
  let at = from;
  while (at < lines.length && !found(lines[at], at)) at++;
  return at;
}

/** @param {string} line */
function isFilled(line) {
  return /\S/.test(line);
}

/** @param {string} line */
function indentOf(line) {
  return line.startsWith("\t") ? 4 : line.length - line.trimStart().length;
}

/** @param {string} line @param {number} most */
function outdent(line, most) {
  return most > 0 && line.startsWith("\t") ? line.slice(1) : line.slice(Math.min(most, indentOf(line)));
}
