// The dialog in which an administrator erases work.

/** @import { Delegation } from "../api/types.js" */
/** @import { App } from "../main.js" */
import { Failure } from "../api/client.js";
import { revealed } from "../model/format.js";
import { h, patch } from "../ui/dom.js";
import { callout } from "../ui/status.js";
import { open } from "./dialogs.js";

/** @param {App} app @param {Delegation} delegation */
export function askToErase({ client, notify }, { id, user }) {
  const problem = h("div", { role: "alert" });
  const choices = h(
    "fieldset",
    {},
    h("button", { onclick: () => dialog.close() }, "Keep"),
    h("button", { class: "danger", onclick: () => erase(client.erase(id)) }, "Erase this delegation"),
    user &&
      h(
        "button",
        { class: "danger", onclick: () => erase(client.eraseUser(user)) },
        `Erase all work for ${revealed(user)}`,
      ),
  );
  const warning = "The work and all below it is stopped, and removed for good. Totals of spend remain.";
  const scope = user && " Erasing a user takes the work of every caller that names them.";
  const dialog = open("Erase", h("p", {}, warning, scope), problem, choices);

  /** @param {Promise<void>} erasure */
  async function erase(erasure) {
    choices.disabled = true;
    const failure = await erasure.catch(Failure.of);
    choices.disabled = false;
    const title = "Not all of it is erased";
    if (failure && !dialog.open) return notify({ tone: "failed", title, detail: failure.message });
    if (failure) return patch(problem, callout("failed", title, failure.message));
    // The page's memory has copies too.
    location.replace("#/");
    location.reload();
  }
}
