// The page of all agents, and the page of one.

/** @import { Agent, Endpoint, Skill } from "../api/types.js" */
/** @import { App, Page } from "../main.js" */
import { Failure } from "../api/client.js";
import { count, dialect } from "../model/format.js";
import { agentLink } from "../model/route.js";
import { h, patch } from "../ui/dom.js";
import { badge, callout, facts, failedToLoad, json, placeholder, table } from "../ui/status.js";
import { composer } from "./composer.js";

const SKILLS_IN_TABLE = 3;

/** @param {App} app @returns {Page} */
export function agentsPage(app) {
  const bar = h("header", { class: "bar" });
  const body = h("div", { class: "scroll" });
  document.title = "Agents · Baton";

  function draw() {
    const { agents } = app;
    patch(bar, h("h1", {}, "Agents"), Array.isArray(agents) && h("span", { class: "faint" }, String(agents.length)));
    if (!Array.isArray(agents)) return patch(body, notLoaded(agents));
    if (agents.length === 0) {
      const how = ["Add one to the config, or start with ", h("code", {}, "baton serve --agent NAME=URL"), "."];
      return patch(body, placeholder("No agents", ...how));
    }
    patch(body, table("agents", ["Agent", "Health", "Dialect", "Skills", "Description"], ...agents.map(row)));
  }
  return { element: h("div", { class: "page" }, bar, body), draw };
}

/** @param {Agent} agent */
function row(agent) {
  const { name, health, skills = [], description, error } = agent;
  const chips = skills.slice(0, SKILLS_IN_TABLE).map((skill) => chip(skill.name ?? skill.id));
  const more = skills.length - chips.length;
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, h("a", { href: agentLink(name) }, name)),
    h("td", {}, badge(health)),
    h("td", { class: "muted" }, dialect(agent)),
    h("td", {}, h("div", { class: "chips" }, ...chips, more > 0 && h("span", { class: "faint" }, `+${more}`))),
    h(
      "td",
      { class: error ? "wide problem" : "wide muted" },
      h("div", { class: "clamp" }, error?.message ?? description),
    ),
  );
}

/** @param {string} [words] */
function chip(words) {
  return h("span", { class: "chip", title: words }, words);
}

/** @param {Endpoint} endpoint */
function endpointRow({ name, health, weight = 0, running = 0, version, error }) {
  return h(
    "tr",
    {},
    h("th", { scope: "row", class: "wide" }, name, error && h("div", { class: "problem" }, error.message)),
    h("td", {}, badge(health)),
    h("td", { class: "muted" }, weight > 0 ? `Weight ${weight}` : "Draining"),
    h("td", { class: "muted" }, `${running} running`),
    h("td", { class: "muted" }, version),
  );
}

/** @param {Failure | undefined} failure */
function notLoaded(failure) {
  return failure instanceof Failure
    ? failedToLoad("agents", failure)
    : placeholder("Loading agents…", "The gateway is reading their cards.");
}

/** @param {App} app @returns {Page} */
export function agentPage(app) {
  const { name } = app.route;
  const bar = h("header", { class: "bar" });
  const [about, skills, card, missing] = [h("div"), h("div"), h("div"), h("div", { class: "scroll" })];
  const endpoints = h("div");
  const box = composer(app, agentLink(name));
  box.address({ prompt: `Ask ${name}`, send: (message) => app.client.start(name, message) });
  const cardFold = h("details", { class: "fold" }, h("summary", {}, "Agent card"), card);
  const column = h("div", { class: "column" }, about, h("h2", {}, "Try it"), box.element, endpoints, skills, cardFold);
  const body = h("div", { class: "scroll" }, column);
  document.title = `${name} · Baton`;

  /** @param {Skill} skill */
  function skill({ id, name, description, tags = [], examples = [] }) {
    const tries = examples.map((text) => h("button", { class: "example", onclick: () => box.fill(text) }, text));
    return h(
      "li",
      {},
      h(
        "div",
        { class: "chips" },
        h("strong", {}, name ?? id),
        ...tags.map((tag) => h("span", { class: "chip" }, tag)),
      ),
      h("p", { class: "muted" }, description),
      tries.length > 0 && h("div", { class: "chips" }, ...tries),
    );
  }

  function draw() {
    const { agents } = app;
    const agent = Array.isArray(agents) ? agents.find((agent) => agent.name === name) : undefined;
    patch(bar, h("a", { class: "crumb", href: "#/" }, "Agents"), h("h1", {}, name), agent && badge(agent.health));
    [body.hidden, missing.hidden] = [!agent, Boolean(agent)];
    if (!Array.isArray(agents)) return patch(missing, notLoaded(agents));
    if (!agent) return patch(missing, placeholder("No such agent", "It is not in the config, or you may not use it."));
    const offered = agent.skills ?? [];
    patch(about, ...description(agent));
    const processes = (agent.endpoints ?? []).map(endpointRow);
    endpoints.hidden = processes.length === 0;
    patch(
      endpoints,
      h("h2", {}, count(processes.length, "endpoint")),
      table("endpoints", ["Address", "Health", "Share", "Load", "Version"], ...processes),
    );
    patch(
      skills,
      h("h2", {}, offered.length > 0 ? count(offered.length, "skill") : "No skills listed"),
      h("ul", { class: "skills" }, ...offered.map(skill)),
    );
    patch(card, json("As served", agent.card));
    cardFold.hidden = !agent.card;
  }
  return { element: h("div", { class: "page" }, bar, body, missing), draw };
}

/** @param {Agent} agent */
function description(agent) {
  const known = facts({
    "Calls itself": agent.displayName,
    Version: agent.version,
    Dialect: dialect(agent),
    Updates: agent.protocolBinding && (agent.streaming ? "Streamed" : "Polled"),
    Authentication: agent.authSchemes?.join(", "),
    URL: agent.endpointUrl,
  });
  return [
    agent.description && h("p", { class: "lead" }, agent.description),
    known,
    agent.error && callout("failed", "It cannot be used now", agent.error.message),
    ...(agent.warnings ?? []).map((warning) => callout("input-required", "Warning", warning)),
  ];
}
