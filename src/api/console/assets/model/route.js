// The console's addresses. They live in the fragment, so one page serves them all.

export const TABS = /** @type {const} */ (["overview", "waterfall", "artifacts", "events"]);

/**
 * @typedef {(typeof TABS)[number]} Tab
 * @typedef {{page: "agents" | "agent" | "delegation" | "inbox" | "spend", name: string, tab: Tab}} Route
 */

/** Anything unknown is the list of agents. @param {string} hash @returns {Route} */
export function routeOf(hash) {
  const [, section, escaped = "", last] = hash.split("/");
  const name = new URLSearchParams(`name=${escaped}`).get("name") ?? "";
  const tab = TABS.find((known) => known === last) ?? "overview";
  if (section === "inbox" || section === "spend") return { page: section, name, tab };
  if (name && section === "delegations") return { page: "delegation", name, tab };
  return name && section === "agents" ? { page: "agent", name, tab } : { page: "agents", name: "", tab };
}

/** @param {string} name */
export function agentLink(name) {
  return `#/agents/${encodeURIComponent(name)}`;
}

/** @param {string} id @param {Tab} tab */
export function delegationLink(id, tab = "overview") {
  return `#/delegations/${encodeURIComponent(id)}${tab === "overview" ? "" : `/${tab}`}`;
}
