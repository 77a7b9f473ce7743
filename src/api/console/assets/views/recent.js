// The recent delegations, and the search of all that are kept. The filters and the page are kept in the address's query.

/** @import { Delegation, DelegationPage } from "../api/types.js" */
/** @import { App } from "../main.js" */
import { Failure } from "../api/client.js";
import { poll } from "../api/poll.js";
import { asked, clip, count, duration, label, moment, owner, standing } from "../model/format.js";
import { delegationLink } from "../model/route.js";
import { arrange, h, patch } from "../ui/dom.js";
import { failedToLoad, mark, placeholder } from "../ui/status.js";

const PERIOD_MS = 2000;
const PAGE_SIZE = "100";
/** A search waits this long for the next key. */
const TYPING_MS = 200;
/** A page may be empty and not the last. This many are read before the reader is asked to go on. */
const EMPTY_PAGES = 25;
/** A filter among the words of a search, such as `user:ann` or `user:"Ann Lee"`. */
const FILTER = /(?<!\S)(caller|user|label):(?:"([^"]+)"|(\S+))/g;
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
    q: h("input", {
      type: "search",
      placeholder: "Search words, ids or user:NAME",
      "aria-label": "Search delegations",
    }),
    agent: h("select", { "aria-label": "Agent" }),
    state: h("select", { "aria-label": "State" }, option("", "Any state"), ...states),
  };
  const nested = h("input", { type: "checkbox" });
  const filters = h("form", { class: "filters", oninput: filter, onsubmit: submit }, ...Object.values(fields));
  const list = h("div", { class: "entries" });
  const pages = h("div", { class: "pages" });
  const heading = h("div", { class: "section" }, h("h2", {}, "Delegations"), h("label", {}, nested, "Sub-agents"));
  nested.addEventListener("input", filter);
  root.append(heading, filters, list, pages);

  /** @type {DelegationPage | Failure | undefined} */
  let page;
  /** Enter was pressed before the search had its answer. */
  let opensFirst = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let typing;
  /** @type {Map<string, HTMLAnchorElement>} */
  let entries = new Map();
  const wanted = (/** @type {string} */ name) => new URLSearchParams(location.search).get(name) ?? "";

  const refresh = poll(PERIOD_MS, signal, search, (answer) => {
    // It answers what was typed before.
    if (typing) return;
    const failure = answer instanceof Failure ? answer : undefined;
    if (!failure?.passing || !page || page instanceof Failure) page = answer;
    connected(failure);
    draw();
    if (opensFirst) openFirst();
  });

  /** What looks like an id is tried as each kind of id, and then as words. @returns {Promise<DelegationPage>} */
  async function search() {
    const named = namedFilters(wanted("q"));
    const query = wanted("q").replace(FILTER, "").trim();
    const filter = { ...named, agent: wanted("agent"), state: wanted("state"), pageSize: PAGE_SIZE };
    const isId = /^[\da-f][\da-f:-]{11,}$/i.test(query);
    const ids = /^[\da-f]{32}$/i.test(query) ? ["traceId", "taskId", "contextId"] : isId ? ["taskId", "contextId"] : [];
    const [exact] = await Promise.allSettled(isId ? [app.client.delegation(query)] : []);
    if (exact?.status === "fulfilled") return { delegations: [exact.value] };
    for (const field of ids) {
      const found = await firstPage({ ...filter, [field]: query });
      if (found.delegations) return found;
    }
    return firstPage({ ...filter, query });
  }

  /** @param {Record<string, string>} filter */
  async function firstPage(filter) {
    /** @type {DelegationPage} */
    let found = await app.client.delegations({ ...filter, pageToken: wanted("page") });
    for (let read = 1; read < EMPTY_PAGES && !found.delegations && found.nextPageToken; read++) {
      found = await app.client.delegations({ ...filter, pageToken: found.nextPageToken });
    }
    return found;
  }

  /** @param {Event} event */
  function filter({ target }) {
    const values = Object.entries(fields).map(([name, field]) => [name, field.value]);
    const url = new URL(location.href);
    url.search = String(
      new URLSearchParams([...values, ["nested", nested.checked ? "1" : ""]].filter(([, set]) => set)),
    );
    history.replaceState(null, "", url);
    load(target === fields.q ? TYPING_MS : 0);
  }

  /** @param {string} token */
  function turnTo(token) {
    const url = new URL(location.href);
    if (token) url.searchParams.set("page", token);
    else url.searchParams.delete("page");
    history.replaceState(null, "", url);
    load(0);
  }

  /** @param {number} delay */
  function load(delay) {
    [page, opensFirst] = [undefined, false];
    draw();
    clearTimeout(typing);
    typing = setTimeout(() => {
      typing = undefined;
      refresh();
    }, delay);
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    openFirst();
  }

  function openFirst() {
    opensFirst = !page;
    const id = entries.keys().next().value;
    if (id) location.assign(delegationLink(id));
  }

  function isNarrowed() {
    return Boolean(wanted("q").trim() || wanted("agent") || wanted("state"));
  }

  function draw() {
    const known = Array.isArray(app.agents) ? app.agents.map((agent) => agent.name) : [];
    const names = [...new Set([...known, wanted("agent")])].filter(Boolean);
    patch(fields.agent, option("", "Any agent"), ...names.map((name) => option(name, name)));
    for (const [name, field] of Object.entries(fields)) if (field.value !== wanted(name)) field.value = wanted(name);
    nested.checked = Boolean(wanted("nested"));

    const { delegations = [], nextPageToken } = page instanceof Failure ? {} : (page ?? {});
    const shown = delegations.filter(({ parentId }) => !parentId || nested.checked || isNarrowed());
    entries = new Map(shown.map((delegation) => [delegation.id, entry(delegation)]));
    if (entries.size > 0) arrange(list, ...entries.values());
    else patch(list, nothing(delegations.length > 0));
    patch(
      pages,
      wanted("page") && h("button", { class: "quiet", onclick: () => turnTo("") }, "Newest"),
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
    if (page.nextPageToken) return placeholder("Nothing on this page", "There may be older matches.");
    if (someHidden || isNarrowed()) return placeholder("Nothing matches", "Try other filters, or whole words.");
    return placeholder("No delegations yet", "They appear here as they start. Pick an agent to try one.");
  }

  /** @param {Delegation} delegation */
  function entry(delegation) {
    const { id, agent, createTime, endTime, lanes = [], parentId, request } = delegation;
    const whose = app.gateway?.admin && owner(delegation);
    const link = entries.get(id) ?? h("a", { class: "entry", href: delegationLink(id) });
    link.ariaCurrent = app.route.page === "delegation" && app.route.name === id ? "page" : null;
    const running = lanes.filter((lane) => lane.state === "STATE_WORKING").length;
    const about =
      running > 0 ? `${running} running` : lanes.length > 0 ? count(lanes.length, "lane") : parentId && "sub-agent";
    patch(
      link,
      mark(standing(delegation)),
      h("span", { class: "name" }, h("strong", {}, agent), about && h("span", { class: "faint" }, about)),
      h("time", { class: "faint", datetime: createTime }, moment(createTime)),
      h("span", { class: "asked" }, clip(asked(request), 120) || "Files or data"),
      h("span", { class: "faint" }, endTime && duration(Date.parse(endTime) - Date.parse(createTime))),
      whose && h("span", { class: "owner glimpse" }, whose),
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

/** Labels add up. Of any other filter, the last one counts. @param {string} typed */
function namedFilters(typed) {
  /** @type {Record<string, string>} */
  const named = {};
  for (const [, name, quoted, value = quoted] of typed.matchAll(FILTER)) {
    named[name] = name === "label" && named.label ? `${named.label},${value}` : value;
  }
  return named;
}

/** @param {string} value @param {string} words */
function option(value, words) {
  return h("option", { value }, words);
}
