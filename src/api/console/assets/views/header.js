// The top of a delegation's page: how it stands, what can be done with it, and its tabs.

/** @import { Delegation } from "../api/types.js" */
/** @import { App } from "../main.js" */
/** @import { Run } from "../model/reducer.js" */
import { Failure } from "../api/client.js";
import { curl, grpcurl, isRepeatable, lacksFiles } from "../model/commands.js";
import { duration, moment, money, revealed } from "../model/format.js";
import { MAIN, WORKING } from "../model/reducer.js";
import { agentLink, delegationLink, TABS } from "../model/route.js";
import { arrange, externalLink, h, patch } from "../ui/dom.js";
import { badge, callout, facts, homeCrumb } from "../ui/status.js";
import { showToCopy } from "./dialogs.js";
import { askToErase } from "./erase.js";

const CONFIRMATION_MS = 2000;

/** @param {App} app @param {Delegation} delegation */
export function header(app, delegation) {
  const { id, agent, traceId = "", parentId, createTime, caller, user } = delegation;
  const standing = h("div", { class: "standing" });
  const trace = h("span", { class: "trace" });
  const problem = h("div", { role: "alert" });
  const [tabs, known] = [h("nav", { class: "tabs", "aria-label": "Views" }), h("div")];
  const links = TABS.map((tab) => h("a", { href: delegationLink(id, tab) }));
  arrange(tabs, ...links);
  const copied = h("span", { class: "faint", role: "status" });
  const cancel = h("button", { class: "danger", onclick: stop }, "Cancel");
  const erase = h("button", { class: "danger", onclick: () => askToErase(app, delegation) }, "Erase");
  const copies = h(
    "div",
    { class: "group" },
    h("button", { onclick: () => copy(location.origin + location.pathname + delegationLink(id)) }, "Copy link"),
    ...(isRepeatable(delegation) ? [commandButton("curl", curl), commandButton("grpcurl", grpcurl)] : []),
  );
  const bar = h(
    "header",
    { class: "bar" },
    standing,
    h("div", { class: "actions" }, copied, copies, trace, cancel, erase),
  );
  const element = h("div", {}, bar, h("div", { class: "subbar" }, tabs, known), problem);

  /** @param {string} tool @param {typeof curl} write */
  function commandButton(tool, write) {
    function onclick() {
      const { gateway, client } = app;
      const target = { page: new URL(location.href), grpcAddress: gateway?.grpcAddress ?? "" };
      const command = write(delegation, { ...target, needsToken: Boolean(client.token) });
      if (!lacksFiles(delegation)) copy(command);
      else showToCopy('The gateway does not keep the bytes of files, so fill in each "raw" first.', command);
    }
    return h("button", { "aria-label": `Copy as ${tool}`, title: `Copy as ${tool}`, onclick }, tool);
  }

  /** @param {string} text */
  async function copy(text) {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      return showToCopy("The browser does not let this page write to the clipboard.", text);
    }
    patch(copied, "Copied");
    setTimeout(() => patch(copied), CONFIRMATION_MS);
  }

  async function stop() {
    cancel.disabled = true;
    patch(problem);
    const answer = await app.client.cancel(id).catch(Failure.of);
    cancel.disabled = false;
    patch(problem, answer instanceof Failure && callout("failed", "Could not cancel", answer.message));
    app.refresh();
  }

  /** @param {Run} run @param {number} now @param {number} artifacts how many there are @param {Delegation} record the latest */
  function show({ lanes, total }, now, artifacts, { totalUsage }) {
    const main = lanes.get(MAIN);
    const state = main?.state ?? delegation.state;
    const running = [...lanes.values()].filter((lane) => lane.state === WORKING).length;
    patch(
      standing,
      homeCrumb(),
      parentId && h("a", { class: "crumb", href: delegationLink(parentId) }, "Parent"),
      h("h1", {}, h("a", { href: agentLink(agent) }, agent)),
      badge(state),
      state !== WORKING &&
        running > 0 &&
        h("span", { class: "badge working" }, h("span", { class: "mark working" }), `${running} in the background`),
      h("span", { class: "id mono faint" }, id),
    );
    cancel.hidden = main ? running === 0 : Boolean(delegation.endTime);
    if (cancel.hidden) patch(problem);
    erase.hidden = !app.gateway?.admin;
    const link = traceId && app.gateway?.traceUrl?.replaceAll("{trace_id}", encodeURIComponent(traceId));
    const hint = "Set telemetry.trace_url in the config to link to the trace";
    const copyId = traceId && h("button", { title: hint, onclick: () => copy(traceId) }, "Copy trace id");
    patch(trace, link ? externalLink(link, "Open trace") : copyId);

    const counts = { overview: 0, waterfall: 0, artifacts, events: total };
    for (const [index, tab] of TABS.entries()) {
      links[index].ariaCurrent = tab === app.route.tab ? "page" : null;
      patch(
        links[index],
        tab[0].toUpperCase() + tab.slice(1),
        counts[tab] > 0 && h("span", { class: "faint" }, counts[tab].toLocaleString("en")),
      );
    }
    const { usage, taskId } = main?.outcome ?? {};
    const spent =
      usage &&
      `${(usage.inputTokens ?? 0).toLocaleString("en")} in, ${(usage.outputTokens ?? 0).toLocaleString("en")} out`;
    patch(
      known,
      facts({
        Task: taskId && h("span", { class: "mono" }, taskId),
        Caller: caller !== app.gateway?.caller && caller,
        User: user && revealed(user),
        Tokens: spent,
        "Total cost": money(totalUsage?.cost),
        Started: moment(createTime),
        [main?.end === undefined ? "Running" : "Outcome after"]: main && duration((main.end ?? now) - main.start),
      }),
    );
  }
  return { element, show };
}
