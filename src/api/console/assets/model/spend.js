// Reports of spend, as the series of a chart.

/** @import { TotalUsage, UsageRow } from "../api/types.js" */
import { money } from "./format.js";

export const GROUPS = /** @type {const} */ (["caller", "agent", "user"]);
export const MEASURES = /** @type {const} */ (["cost", "tokens", "delegations"]);
/** This many groups have a colour of their own, and the rest share one. */
export const SERIES = 5;
const DAY_MS = 86_400_000;

/**
 * @typedef {(typeof GROUPS)[number]} Group
 * @typedef {(typeof MEASURES)[number]} Measure
 */

/** @param {TotalUsage | undefined} usage @param {Measure} measure */
export function amount({ inputTokens = "0", outputTokens = "0", ...rest } = {}, measure) {
  return measure === "tokens" ? Number(inputTokens) + Number(outputTokens) : Number(rest[measure] ?? 0);
}

/** @param {number} value @param {Measure} measure */
export function spelled(value, measure) {
  return measure === "cost" ? money(value) : value.toLocaleString("en");
}

/** The UTC days up to today, as the gateway writes them. @param {number} count */
export function lastDays(count) {
  const day = (/** @type {number} */ ago) => new Date(Date.now() - ago * DAY_MS).toISOString().slice(0, 10);
  return Array.from({ length: count }, (_, index) => day(count - 1 - index));
}

/**
 * For each day, what each series spent. The last series is all the groups that `names` leaves out.
 *
 * @param {UsageRow[]} rows by day and group @param {string[]} days @param {Group} group @param {string[]} names
 * @param {Measure} measure
 */
export function stacks(rows, days, group, names, measure) {
  const byDay = new Map(days.map((day) => [day, Array.from({ length: names.length + 1 }, () => 0)]));
  for (const row of rows) {
    const [stack, place] = [byDay.get(row.day ?? ""), names.indexOf(row[group] ?? "")];
    if (stack) stack[place < 0 ? names.length : place] += amount(row.usage, measure);
  }
  return [...byDay].map(([day, parts]) => ({ day, parts, sum: parts.reduce((sum, part) => sum + part) }));
}

/** The least round number that is no less than `most`, and whose half is round too. @param {number} most */
export function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(most || 1));
  return unit * ([2, 4, 6, 8].find((step) => step * unit >= most) ?? 10);
}
