// Where long Markdown can be cut so that each piece renders on its own.

export const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,})/;
/** A longer fence line or table header is not carried over. */
const LEAD_LENGTH = 2048;

/** @param {string} line @param {string} fence the backticks or tildes that opened the block */
export function closesFence(line, fence) {
  const marks = line.trim();
  return marks.length >= fence.length && marks === fence[0].repeat(marks.length);
}

/** The line of dashes under a table's header. @param {string} [line] */
export function isTableRule(line = "") {
  return /^[\s|:-]+$/.test(line) && line.includes("|") && line.includes("-");
}

/**
 * The place to cut `text`: between blocks if possible, else between lines, else between words. With it comes the lead
 * that the rest needs if the cut is inside a code block or a table.
 *
 * @param {string} lead what `text` itself needs before it @param {string} text
 */
export function split(lead, text) {
  let [fence, open, previous] = ["", "", ""];
  let at = -lead.length;
  let [betweenBlocks, betweenLines] = [0, 0];
  for (const line of (lead + text).split("\n").slice(0, -1)) {
    at += line.length + 1;
    if (fence) {
      if (closesFence(line, fence)) [fence, open] = ["", ""];
    } else if (FENCE.test(line)) {
      [fence, open] = [FENCE.exec(line)?.[2] ?? "", `${line}\n`];
    } else if (!line.trim()) {
      [open, betweenBlocks] = ["", at];
    } else if (!open && isTableRule(line)) {
      open = `${previous}\n${line}\n`;
    }
    [previous, betweenLines] = [line, at];
  }
  const worthwhile = (/** @type {number} */ place) => place > text.length / 4;
  if (worthwhile(betweenBlocks)) return { at: betweenBlocks, lead: "" };
  const betweenCharacters = text.length - (/[\ud800-\udbff]$/.test(text) ? 1 : 0);
  const place = [betweenLines, text.lastIndexOf(" ") + 1].find(worthwhile) ?? betweenCharacters;
  return { at: place, lead: open.length > LEAD_LENGTH ? "" : open };
}
