// What has been spent: a chart by day, a table, and the budgets.

/** @import { Budget, TotalUsage, UsageReport, UsageRow } from "../api/types.js" */
/** @import { App, Page } from "../main.js" */
/** @import { Measure } from "../model/spend.js" */
import { Failure } from "../api/client.js";
import { poll } from "../api/poll.js";
import { count, label, moment, money, revealed } from "../model/format.js";
import { amount, ceiling, GROUPS, lastDays, MEASURES, SERIES, spelled, stacks } from "../model/spend.js";
import { h, patch } from "../ui/dom.js";
import { failedToLoad, homeCrumb, placeholder, table } from "../ui/status.js";

const PERIOD_MS = 10_000;
/** The table has this many of the greatest spenders. */
const ROWS = 200;

/** It lasts from group to group. Until someone picks a measure, it is the first that has any figures. */
const chosen = { days: 30, measure: /** @type {Measure | undefined} */ (undefined) };

/** @param {App} app @param {AbortSignal} signal @returns {Page} */
export function spendPage(app, signal) {
  const group = GROUPS.find((known) => known === app.route.name) ?? "agent";
  const tabs = GROUPS.map((each) =>
    h("a", { href: `#/spend/${each}`, "aria-current": each === group && "page" }, `By ${each}`),
  );
  const measures = h(
    "select",
    { "aria-label": "Measure", oninput: chooseMeasure },
    ...MEASURES.map((value) => h("option", { value }, label(value))),
  );
  const periods = h(
    "select",
    { "aria-label": "Period", oninput: choosePeriod },
    ...[7, 30, 90].map((value) => h("option", { value }, `Last ${value} days`)),
  );
  const body = h("div", { class: "scroll" });
  const element = h(
    "div",
    { class: "page spend" },
    h("header", { class: "bar" }, homeCrumb(), h("h1", {}, "Spend"), h("div", { class: "actions" }, measures, periods)),
    h("div", { class: "subbar" }, h("nav", { class: "tabs", "aria-label": "Groups" }, ...tabs)),
    body,
  );
  periods.value = String(chosen.days);
  document.title = "Spend · Baton";

  /** @type {{days: string[], totals: UsageReport, daily: UsageReport} | Failure | undefined} */
  let report;
  const refresh = poll(PERIOD_MS, signal, read, (answer) => {
    report = answer;
    draw();
  });

  async function read() {
    const days = lastDays(chosen.days);
    const [totals, daily] = await Promise.all(
      [group, `day,${group}`].map((by) => app.client.usage(by, new Date(days[0]))),
    );
    return { days, totals, daily };
  }

  function chooseMeasure() {
    chosen.measure = MEASURES[measures.selectedIndex];
    draw();
  }

  function choosePeriod() {
    chosen.days = Number(periods.value);
    refresh();
  }

  function draw() {
    if (!report) return patch(body, placeholder("Loading spend…"));
    if (report instanceof Failure) return patch(body, failedToLoad("spend", report));
    const { rows = [], total, budgets = [] } = report.totals;
    const measure = chosen.measure ?? MEASURES.find((each) => amount(total, each) > 0) ?? "cost";
    measures.value = measure;
    const limits =
      budgets.length > 0 && h("section", { class: "budgets" }, h("h2", {}, "Budgets"), ...budgets.map(budget));
    if (rows.length === 0) return patch(body, placeholder("Nothing spent", "No work began in this period."), limits);

    const ranked = rows.toSorted((a, b) => amount(b.usage, measure) - amount(a.usage, measure));
    const leaders = ranked.slice(0, SERIES).map((row) => row[group] ?? "");
    const names = [...leaders.map(named), "Others"];
    const lines = ranked.slice(0, ROWS).map((row, rank) => line(named(row[group]), row.usage, Math.min(rank, SERIES)));
    const titles = [label(group), "Delegations", "Tokens in", "Tokens out", "Cost"];
    patch(
      body,
      chart(stacks(report.daily.rows ?? [], report.days, group, leaders, measure), names, measure),
      table(
        "totals",
        titles,
        ...lines,
        line(rows.length > ROWS ? `Total of ${count(rows.length, group)}` : "Total", total),
      ),
      limits,
    );
  }

  /** @param {UsageRow["user"]} name */
  function named(name) {
    return name ? revealed(name) : `No ${group}`;
  }
  return { element, draw };
}

/** @param {ReturnType<typeof stacks>} days @param {string[]} names of the series @param {Measure} measure */
function chart(days, names, measure) {
  const top = ceiling(Math.max(...days.map(({ sum }) => sum)));
  const columns = days.map(({ day, parts, sum }) => {
    const shares = parts.flatMap((part, series) => (part > 0 ? `${names[series]} ${spelled(part, measure)}` : []));
    const title = [`${day}: ${spelled(sum, measure)}`, ...shares].join("\n");
    const pieces = parts.map((part, series) => {
      const piece = h("span", { class: `series-${series}` });
      piece.style.height = `${(100 * part) / top}%`;
      return part > 0 && piece;
    });
    return h("div", { class: "day", role: "img", title, "aria-label": title }, ...pieces);
  });
  const faint = (/** @type {string} */ words) => h("span", { class: "faint" }, words);
  return h(
    "figure",
    { class: "daily" },
    h("figcaption", {}, `${label(measure)} by day `, faint("UTC")),
    h("div", { class: "scale" }, ...[top, top / 2, 0].map((value) => faint(spelled(value, measure)))),
    h("div", { class: "days" }, ...columns),
    h("div", { class: "dates" }, ...[0, days.length >> 1, days.length - 1].map((place) => faint(days[place].day))),
  );
}

/** @param {string} name @param {TotalUsage | undefined} usage @param {number} [series] */
function line(name, { delegations, inputTokens, outputTokens, cost } = {}, series) {
  const swatch = series !== undefined && h("span", { class: `swatch series-${series}` });
  const counts = [delegations, inputTokens, outputTokens].map((value = 0) => Number(value).toLocaleString("en"));
  const cells = [...counts.map((words) => h("td", {}, words)), h("td", { title: cost }, money(cost) || "–")];
  return h("tr", {}, h("th", { scope: "row" }, swatch, name), ...cells);
}

/** @param {Budget} limits */
function budget(limits) {
  const meters = MEASURES.map((measure) => {
    const [used, most] = [amount(limits.used, measure), Number(limits[measure] ?? 0)];
    const words = `${spelled(used, measure)} of ${spelled(most, measure)}${used >= most ? ", used up" : ""}`;
    const fill = h("span", { class: used >= most ? "failed" : "working" });
    fill.style.width = `${Math.min(100, (100 * used) / most)}%`;
    const meter = h("div", { class: "meter" }, fill);
    return most > 0 && h("div", {}, h("span", { class: "faint" }, label(measure)), " ", words, meter);
  });
  const renews = h("span", { class: "faint" }, `renews ${moment(limits.renewTime)}`);
  return h("div", { class: "budget" }, h("div", {}, h("strong", {}, limits.caller), " ", renews), ...meters);
}
