// The recent delegations, and their filters. The filters are kept in the address's query.

/** @import { Delegation } from "../api/types.js" */
/** @import { App } from "../main.js" */
import { Failure } from "../api/client.js";
import { poll } from "../api/poll.js";
import { asked, clip, count, duration, label, moment } from "../model/format.js";
import { delegationLink } from "../model/route.js";
import { arrange, h, patch } from "../ui/dom.js";
import { failedToLoad, mark, placeholder } from "../ui/status.js";

const PERIOD_MS = 2000;
const PAGE_SIZE = "100";
const STATES = [
  "WORKING",
  "COMPLETED",
  "INPUT_REQUIRED",
  "AUTH_REQUIRED",
  "FAILED",
  "REJECTED",
  "CANCELED",
  "SUBMITTED",
];

/** @param {App} app @param {HTMLElement} root @param {AbortSignal} signal @param {(failure?: Failure) => void} connected */
export function recentDelegations(app, root, signal, connected) {
  const states = STATES.map((name) => option(`STATE_${name}`, label(`STATE_${name}`)));
  const fields = {
    q: h("input", { type: "search", placeholder: "Filter by text or id", "aria-label": "Filter delegations" }),
    agent: h("select", { "aria-label": "Agent" }),
    state: h("select", { "aria-label": "State" }, option("", "Any state"), ...states),
  };
  const nested = h("input", { type: "checkbox" });
  const filters = h("form", { class: "filters", oninput: filter, onsubmit: openFirst }, ...Object.values(fields));
  const list = h("div", { class: "entries" });
  const pages = h("div", { class: "pages" });
  const heading = h("div", { class: "section" }, h("h2", {}, "Delegations"), h("label", {}, nested, "Sub-agents"));
  nested.addEventListener("input", filter);
  root.append(heading, filters, list, pages);

  /** @type {{delegations?: Delegation[], nextPageToken?: string} | Failure | undefined} */
  let page;
  let pageToken = "";
  /** @type {Map<string, HTMLAnchorElement>} */
  let entries = new Map();
  const wanted = (/** @type {string} */ name) => new URLSearchParams(location.search).get(name) ?? "";

  const refresh = poll(
    PERIOD_MS,
    signal,
    () => app.client.delegations({ pageSize: PAGE_SIZE, pageToken, agent: wanted("agent"), state: wanted("state") }),
    (answer) => {
      const failure = answer instanceof Failure ? answer : undefined;
      if (!failure?.passing || !page || page instanceof Failure) page = answer;
      connected(failure);
      draw();
    },
  );

  /** @param {Event} event */
  function filter({ target }) {
    const values = Object.entries(fields).map(([name, field]) => [name, field.value]);
    const url = new URL(location.href);
    url.search = String(
      new URLSearchParams([...values, ["nested", nested.checked ? "1" : ""]].filter(([, set]) => set)),
    );
    history.replaceState(null, "", url);
    if (target instanceof HTMLSelectElement) turnTo("");
    else draw();
  }

  /** @param {string} token */
  function turnTo(token) {
    [pageToken, page] = [token, undefined];
    draw();
    refresh();
  }

  /** An id opens even if it is not on this page. @param {Event} event */
  function openFirst(event) {
    event.preventDefault();
    const typed = fields.q.value.trim();
    const id = entries.keys().next().value ?? (/^[\da-f-]{32,36}$/i.test(typed) ? typed : "");
    if (id) location.assign(delegationLink(id));
  }

  /** @param {Delegation} delegation */
  function matches({ id, agent, traceId, taskId, contextId, parentId, request }) {
    const words = wanted("q").trim().toLowerCase();
    const narrowed = words || wanted("agent") || wanted("state");
    const text = [id, agent, traceId, taskId, contextId, asked(request)].join("\n").toLowerCase();
    return text.includes(words) && Boolean(!parentId || wanted("nested") || narrowed);
  }

  function draw() {
    const known = Array.isArray(app.agents) ? app.agents.map((agent) => agent.name) : [];
    const names = [...new Set([...known, wanted("agent")])].filter(Boolean);
    patch(fields.agent, option("", "Any agent"), ...names.map((name) => option(name, name)));
    for (const [name, field] of Object.entries(fields)) if (field.value !== wanted(name)) field.value = wanted(name);
    nested.checked = Boolean(wanted("nested"));

    const { delegations = [], nextPageToken } = page instanceof Failure ? {} : (page ?? {});
    entries = new Map(delegations.filter(matches).map((delegation) => [delegation.id, entry(delegation)]));
    if (entries.size > 0) arrange(list, ...entries.values());
    else patch(list, nothing(delegations.length > 0));
    patch(
      pages,
      pageToken && h("button", { class: "quiet", onclick: () => turnTo("") }, "Newest"),
      nextPageToken && h("button", { class: "quiet", onclick: older }, "Older"),
    );
  }

  function older() {
    if (page && !(page instanceof Failure)) turnTo(page.nextPageToken ?? "");
  }

  /** @param {boolean} someHidden */
  function nothing(someHidden) {
    if (!page) return placeholder("Loading delegations…");
    if (page instanceof Failure) return failedToLoad("delegations", page);
    if (someHidden || wanted("agent") || wanted("state")) return placeholder("Nothing matches", "Try other filters.");
    return placeholder("No delegations yet", "They appear here as they start. Pick an agent to try one.");
  }

  /** @param {Delegation} delegation */
  function entry({ id, agent, state, createTime, endTime, lanes = [], parentId, request }) {
    const link = entries.get(id) ?? h("a", { class: "entry", href: delegationLink(id) });
    link.ariaCurrent = app.route.page === "delegation" && app.route.name === id ? "page" : null;
    const running = lanes.filter((lane) => lane.state === "STATE_WORKING").length;
    const about =
      running > 0 ? `${running} running` : lanes.length > 0 ? count(lanes.length, "lane") : parentId && "sub-agent";
    patch(
      link,
      mark(state),
      h("span", { class: "name" }, h("strong", {}, agent), about && h("span", { class: "faint" }, about)),
      h("time", { class: "faint", datetime: createTime }, moment(createTime)),
      h("span", { class: "asked" }, clip(asked(request), 120) || "Files or data"),
      h("span", { class: "faint" }, endTime && duration(Date.parse(endTime) - Date.parse(createTime))),
    );
    return link;
  }

  return {
    draw,
    refresh,
    focusFilter: () => fields.q.select(),
    /** Opens the delegation that is this many places from the open one. @param {number} places */
    step(places) {
      const ids = [...entries.keys()];
      const link = entries.get(ids[Math.max(0, ids.indexOf(app.route.name) + places)]);
      link?.focus();
      link?.click();
    },
  };
}

/** @param {string} value @param {string} words */
function option(value, words) {
  return h("option", { value }, words);
}
