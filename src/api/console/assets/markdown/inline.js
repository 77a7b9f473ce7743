// The Markdown inside a block: code, links and emphasis.

import { externalLink, h } from "../ui/dom.js";

/** Emphasis that is nested deeper stays text. */
const DEPTH = 6;

/** Each repetition has a bound, so a text full of openers that never close is still read quickly. */
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,4})(?!`)(?<code>[^`]{1,2000}|.{1,500}?)(?<!`)\k<ticks>(?!`)/,
    /(?<image>!)?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /<(?<address>(?:https?|mailto):[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/[^\s<>`]{0,2000}[^\s<>`.,;:!?'")\]*_])/,
    /(?<!\*)(?<stars>\*{1,3})(?![\s*])(?<starred>.{1,600}?)(?<![\s\\]|\s\*)(?!(?<=\*)\*(?!\*))\k<stars>(?!\*)/,
    /(?<![\p{L}\d_])(?<bars>_{1,3})(?![\s_])(?<barred>.{1,600}?)(?<![\s\\_])\k<bars>(?![\p{L}\d_])/u,
    /~~(?![\s~])(?<struck>.{1,600}?)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gsu",
);

/** @param {string} text @param {number} depth @returns {(Node | string)[]} */
export function inline(text, depth = 0) {
  if (depth > DEPTH) return [text];
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(done, match.index), span(match.groups ?? {}, depth + 1) ?? match[0]);
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)].filter((node) => node !== "");
}

/** @param {Record<string, string | undefined>} found @param {number} depth */
function span({ escaped, code, image, label, target, address, bare, stars, starred, bars, barred, struck }, depth) {
  if (escaped) return escaped;
  if (code) return h("code", {}, code.replace(/^ (.+) $/s, "$1"));
  // Loading an image would tell its host who is looking, and let an agent send data out in the address.
  if (target && image) return externalLink(target, `Image: ${label || target}`);
  if (target)
    return externalLink(target, ...(label && !label.includes("://") ? inline(label, depth) : [label || target]));
  const url = address ?? bare;
  if (url) return externalLink(url, url);
  if (struck) return h("del", {}, ...inline(struck, depth));
  const inside = inline(starred ?? barred ?? "", depth);
  const marks = (stars ?? bars ?? "").length;
  return marks === 3 ? h("strong", {}, h("em", {}, ...inside)) : h(marks === 2 ? "strong" : "em", {}, ...inside);
}
