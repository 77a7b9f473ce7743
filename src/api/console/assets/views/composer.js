// The box that sends a message: a first one, an answer to a question, or the next turn of a conversation.

/** @import { App } from "../main.js" */
import { Failure } from "../api/client.js";
import { delegationLink } from "../model/route.js";
import { h, patch } from "../ui/dom.js";
import { callout } from "../ui/status.js";

/** @typedef {{agent: string, prompt: string, contextId?: string, taskId?: string}} Addressee */

/** @param {App} app */
export function composer(app) {
  const field = h("textarea", { rows: 1, required: true });
  const send = h("button", { class: "primary" }, "Send");
  const problem = h("div", { role: "alert" });
  const element = h("form", { class: "composer", onsubmit: submit }, problem, h("div", { class: "box" }, field, send));
  /** @type {Addressee | undefined} */
  let addressee;
  /** A message that is sent again after a lost reply joins the first delegation, and does not run twice. */
  let requestId = randomId();

  field.addEventListener("input", () => {
    requestId = randomId();
  });
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  });

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (!addressee || send.disabled || !field.value.trim()) return;
    const { agent, contextId, taskId } = addressee;
    send.disabled = true;
    const started = await app.client
      .start(agent, { text: field.value, contextId, taskId, requestId })
      .catch(Failure.of);
    send.disabled = false;
    if (started instanceof Failure) return patch(problem, callout("failed", "Could not send", started.message));
    app.refresh();
    if (element.isConnected) location.assign(delegationLink(started.id));
  }

  return {
    element,
    /** With nobody to send to, the box is hidden. @param {Addressee | undefined} to */
    address(to) {
      addressee = to;
      element.hidden = !to;
      field.placeholder = field.ariaLabel = to?.prompt ?? "";
    },
    /** @param {string} text */
    fill(text) {
      [field.value, requestId] = [text, randomId()];
      field.focus();
    },
  };
}

/** `crypto.randomUUID` is missing on a page that was not served over HTTPS or from localhost. */
function randomId() {
  return `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
}
