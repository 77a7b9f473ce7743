// Puts the console together: the sidebar, the page that the address names, and the keys.

/** @import { Agent, Gateway } from "./api/types.js" */
/** @import { Route } from "./model/route.js" */
import { Client, Failure } from "./api/client.js";
import { poll } from "./api/poll.js";
import { delegationLink, routeOf, TABS } from "./model/route.js";
import { byId, h, patch } from "./ui/dom.js";
import { callout } from "./ui/status.js";
import { restoreTheme, switchTheme } from "./ui/theme.js";
import { agentPage, agentsPage } from "./views/agents.js";
import { delegationPage } from "./views/delegation.js";
import { askForToken, showKeys } from "./views/dialogs.js";
import { recentDelegations } from "./views/recent.js";

const AGENTS_PERIOD_MS = 10_000;

/**
 * What every view may use.
 *
 * @typedef {object} App
 * @property {Client} client
 * @property {Gateway} [gateway]
 * @property {Agent[] | Failure} [agents]
 * @property {Route} route
 * @property {() => void} refresh asks for the recent delegations at once
 *
 * @typedef {{element: HTMLElement, draw: () => void}} Page `draw` is called when the app has changed
 */

restoreTheme();
const forever = new AbortController().signal;
const client = new Client(askForToken);
/** @type {App} */
const app = { client, route: routeOf(location.hash), refresh: () => recent.refresh() };
const recent = recentDelegations(app, byId("recent"), forever, connected);
let leaving = new AbortController();
let page = open();
let wasDown = false;

const refreshAgents = poll(
  AGENTS_PERIOD_MS,
  forever,
  () => Promise.all([client.gateway(), client.agents()]),
  (answer) => {
    if (!(answer instanceof Failure)) [app.gateway, app.agents] = answer;
    else if (!Array.isArray(app.agents)) app.agents = answer;
    draw();
  },
);
draw();

function open() {
  leaving.abort();
  leaving = new AbortController();
  const build = { agents: agentsPage, agent: agentPage, delegation: delegationPage }[app.route.page];
  const built = build(app, leaving.signal);
  const hadFocus = byId("main").contains(document.activeElement);
  byId("main").replaceChildren(built.element);
  if (hadFocus) byId("main").focus();
  return built;
}

function draw() {
  const agents = Array.isArray(app.agents) ? app.agents : [];
  const ready = agents.filter((agent) => agent.health === "HEALTH_READY").length;
  patch(byId("health"), agents.length > 0 && `${ready} of ${agents.length} ready`);
  patch(byId("version"), app.gateway?.version);
  byId("agents").ariaCurrent = app.route.page === "delegation" ? null : "page";
  byId("sign-out").hidden = !client.token;
  document.body.dataset.page = app.route.page;
  recent.draw();
  page.draw();
}

/** The list of delegations is asked for most often, so it tells whether the gateway is there. @param {Failure} [failure] */
function connected(failure) {
  const down = failure?.passing === true;
  const state = h("span", { class: `mark ${down ? "unavailable" : "ready"}` });
  patch(byId("connection"), state, down ? "Disconnected" : "Connected");
  patch(
    byId("outage"),
    down && callout("failed", "Disconnected", `${failure.message} Trying again; this page may be out of date.`),
  );
  if (wasDown && !down) refreshAgents();
  wasDown = down;
}

addEventListener("hashchange", () => {
  const before = app.route;
  app.route = routeOf(location.hash);
  if (before.page !== app.route.page || before.name !== app.route.name) page = open();
  draw();
});

byId("skip").addEventListener("click", () => byId("main").focus());
byId("theme").addEventListener("click", switchTheme);
byId("help").addEventListener("click", showKeys);
byId("sign-out").addEventListener("click", () => {
  client.forgetToken();
  location.reload();
});

/** @type {Record<string, (() => unknown) | undefined>} */
const KEYS = {
  j: () => recent.step(1),
  k: () => recent.step(-1),
  "/": () => recent.focusFilter(),
  a: () => location.assign("#/"),
  m: () => page.element.querySelector("textarea")?.focus(),
  t: switchTheme,
  "?": showKeys,
};
for (const [index, tab] of TABS.entries()) {
  KEYS[index + 1] = () => app.route.page === "delegation" && location.assign(delegationLink(app.route.name, tab));
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const typing =
    event.target instanceof Element && event.target.matches("textarea, select, input:not([type=checkbox])");
  const action = typing ? event.key === "Escape" && (() => byId("main").focus()) : KEYS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
