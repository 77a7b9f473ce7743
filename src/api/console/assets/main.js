// Puts the console together: the sidebar, the page that the address names, and the keys.

/** @import { Agent, Delegation, Gateway, Question } from "./api/types.js" */
/** @import { Route } from "./model/route.js" */
/** @import { Child } from "./ui/dom.js" */
import { Answers } from "./api/answers.js";
import { Client, Failure, QUESTIONS } from "./api/client.js";
import { poll } from "./api/poll.js";
import { owner } from "./model/format.js";
import { delegationLink, routeOf, TABS } from "./model/route.js";
import { byId, h, patch } from "./ui/dom.js";
import { callout } from "./ui/status.js";
import { restoreTheme, switchTheme } from "./ui/theme.js";
import { agentPage, agentsPage } from "./views/agents.js";
import { delegationPage } from "./views/delegation.js";
import { askForToken, showKeys } from "./views/dialogs.js";
import { inboxPage } from "./views/inbox.js";
import { recentDelegations } from "./views/recent.js";
import { spendPage } from "./views/spend.js";

const AGENTS_PERIOD_MS = 10_000;
const INBOX_PERIOD_MS = 2000;
const PAGES = { agents: agentsPage, agent: agentPage, delegation: delegationPage, inbox: inboxPage, spend: spendPage };

/**
 * What every view may use.
 *
 * @typedef {object} App
 * @property {Client} client
 * @property {Answers} answers
 * @property {Gateway} [gateway]
 * @property {Agent[] | Failure} [agents]
 * @property {Question[] | Failure} [questions] the inbox, newest first
 * @property {Route} route
 * @property {() => void} refresh asks for the recent delegations and the inbox at once
 * @property {typeof notify} notify
 * @property {(turn: Delegation) => void} open shows a turn that has just begun, with no wait in which keys could go astray
 * @property {Delegation} [started] that turn, until its page is open
 *
 * @typedef {{element: HTMLElement, draw: () => void}} Page `draw` is called when the app has changed
 */

restoreTheme();
const forever = new AbortController().signal;
const client = new Client(askForToken);
/** @type {App} */
const app = {
  client,
  answers: new Answers(client, (title, reason) => notify({ tone: "failed", title, detail: reason })),
  notify,
  route: routeOf(location.hash),
  refresh() {
    recent.refresh();
    refreshInbox();
  },
  open(turn) {
    app.started = turn;
    location.assign(delegationLink(turn.id));
  },
};
const recent = recentDelegations(app, byId("recent"), forever, connected);
let leaving = new AbortController();
let page = open();
let wasDown = false;

const refreshAgents = poll(
  AGENTS_PERIOD_MS,
  forever,
  async () => {
    // Reading the agents' cards may take a while.
    app.gateway = await client.gateway();
    draw();
    return client.agents();
  },
  (answer) => {
    if (!(answer instanceof Failure && Array.isArray(app.agents))) app.agents = answer;
    draw();
  },
);
const refreshInbox = poll(
  INBOX_PERIOD_MS,
  forever,
  () => client.questions(),
  (answer) => {
    if (!(answer instanceof Failure && answer.passing && Array.isArray(app.questions))) app.questions = answer;
    if (Array.isArray(answer)) app.answers.check(answer);
    draw();
  },
);
draw();

function open() {
  leaving.abort();
  leaving = new AbortController();
  notify();
  const built = PAGES[app.route.page](app, leaving.signal);
  const hadFocus = byId("main").contains(document.activeElement);
  byId("main").replaceChildren(built.element);
  if (hadFocus) byId("main").focus();
  if (hadFocus && app.started) messageBox(built)?.focus();
  app.started = undefined;
  return built;
}

/**
 * Shows a notice above the page, until the next one or the next page.
 *
 * @param {{tone: string, title: string, detail?: Child}} [notice]
 */
function notify(notice) {
  const dismiss = h("button", { class: "quiet", onclick: () => notify() }, "Dismiss");
  patch(byId("notice"), notice && callout(notice.tone, notice.title, notice.detail, dismiss));
}

/** @param {Page} page */
function messageBox({ element }) {
  return element.querySelector("textarea");
}

function draw() {
  const agents = Array.isArray(app.agents) ? app.agents : [];
  const ready = agents.filter((agent) => agent.health === "HEALTH_READY").length;
  patch(byId("health"), agents.length > 0 && `${ready} of ${agents.length} ready`);
  patch(byId("version"), app.gateway?.version);
  patch(byId("identity"), app.gateway && owner(app.gateway), app.gateway?.admin && " (admin)");
  const waiting = Array.isArray(app.questions) ? app.questions.length : 0;
  patch(byId("waiting"), waiting > 0 && `${waiting}${waiting === QUESTIONS ? "+" : ""}`);
  const section = app.route.page === "agent" ? "agents" : app.route.page;
  for (const id of ["agents", "inbox", "spend"]) byId(id).ariaCurrent = id === section ? "page" : null;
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
byId("sign-out").addEventListener("click", () => client.signOut());

/** @type {Record<string, (() => unknown) | undefined>} */
const KEYS = {
  j: () => recent.step(1),
  k: () => recent.step(-1),
  "/": () => recent.focusFilter(),
  a: () => location.assign("#/"),
  i: () => location.assign("#/inbox"),
  s: () => location.assign("#/spend"),
  m: () => messageBox(page)?.focus(),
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
