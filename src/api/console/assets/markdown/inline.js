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
    // It ends in a bracket only if it opened that itself.
    /\b(?<bare>https?:\/\/[^\s<>`]{0,2000}(?:[^\s<>`.,;:!?'")\]*_]|\)(?<=\([^\s():]{0,200}\))|\](?<=\[[^\s[\]:]{0,200}\])))/,
    /(?<!\*)(?<stars>\*{1,3})(?![\s*])(?<starred>.{1,600}?)(?<![\s\\]|\s\*)(?!(?<=\*)\*(?!\*))\k<stars>(?!\*)/,
    /(?<![\p{L}\d_])(?<bars>_{1,3})(?![\s_])(?<barred>.{1,600}?)(?<![\s\\_])\k<bars>(?![\p{L}\d_])/u,
    /~~(?![\s~])(?<struck>.{1,600}?)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gsu",
);

/** The named entities that are read. Any other stays as it was written. */
const ENTITIES = new Map(
  Object.entries({
    ...{ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", ndash: "–", mdash: "—", hellip: "…" },
    ...{ lsquo: "‘", rsquo: "’", ldquo: "“", rdquo: "”", laquo: "«", raquo: "»", bull: "•", middot: "·" },
    ...{ copy: "©", reg: "®", trade: "™", euro: "€", pound: "£", deg: "°", times: "×", larr: "←", rarr: "→" },
  }),
);

/** @param {string} text */
function decode(text) {
  return text.replace(/&(?:([a-z]{2,6})|#(\d{1,7}|[xX][\da-fA-F]{1,6}));/g, (written, name, number) => {
    if (name) return ENTITIES.get(name) ?? written;
    const code = Number(`0${number}`);
    return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code).toWellFormed() : written;
  });
}

/** @param {string} text @param {number} depth @returns {(Node | string)[]} */
export function inline(text, depth = 0) {
  if (depth > DEPTH) return [text];
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(decode(text.slice(done, match.index)), span(match.groups ?? {}, depth + 1) ?? match[0]);
    done = match.index + match[0].length;
  }
  return [...nodes, decode(text.slice(done))].filter((node) => node !== "");
}

/** @param {Record<string, string | undefined>} found @param {number} depth */
function span({ escaped, code, image, label, target, address, bare, stars, starred, bars, barred, struck }, depth) {
  if (escaped) return escaped;
  if (code) return h("code", {}, code.replace(/^ (.+) $/s, "$1"));
  // Loading an image would tell its host who is looking, and let an agent send data out in the address.
  if (target && image) return externalLink(decode(target), `Image: ${label || target}`);
  if (target)
    return externalLink(
      decode(target),
      ...(label && !label.includes("://") ? inline(label, depth) : [label || target]),
    );
  const url = address ?? bare;
  if (url) return externalLink(decode(url), decode(url));
  if (struck) return h("del", {}, ...inline(struck, depth));
  const inside = inline(starred ?? barred ?? "", depth);
  const marks = (stars ?? bars ?? "").length;
  return marks === 3 ? h("strong", {}, h("em", {}, ...inside)) : h(marks === 2 ? "strong" : "em", {}, ...inside);
}
