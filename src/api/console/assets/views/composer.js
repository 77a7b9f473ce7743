// The box that sends a message: a first one, an answer to a question, or the next turn of a conversation.

/** @import { Delegation } from "../api/types.js" */
/** @import { App } from "../main.js" */
import { Failure, newRequestId } from "../api/client.js";
import { delegationLink } from "../model/route.js";
import { h, patch } from "../ui/dom.js";
import { draftAt, keepDraft } from "../ui/drafts.js";
import { callout } from "../ui/status.js";

/**
 * @typedef {object} Addressee
 * @property {string} prompt
 * @property {(message: {text: string, requestId: string}) => Promise<Delegation>} [send] left out while the agent works
 */

/**
 * @param {App} app
 * @param {string} place where its draft is kept
 * @param {(turn: Delegation) => void} [sent] by default the turn's page opens, and the typing goes on there
 */
export function composer(app, place, sent) {
  const field = h("textarea", { rows: 1 });
  const send = h("button", { class: "primary" }, "Send");
  const problem = h("div", { role: "alert" });
  const element = h("form", { class: "composer", onsubmit: submit }, problem, h("div", { class: "box" }, field, send));
  /** @type {Addressee | undefined} */
  let addressee;
  let isSending = false;
  /** A message that is sent again after a lost reply joins the first delegation, and does not run twice. */
  let latest = { text: "", requestId: "" };
  field.value = draftAt(place);

  field.addEventListener("input", () => write(field.value));
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  });

  /** @param {string} text */
  function write(text) {
    if (field.value !== text) field.value = text;
    keepDraft(place, text);
  }

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    const text = field.value;
    if (!addressee?.send || isSending || !text.trim()) return;
    if (latest.text !== text) latest = { text, requestId: newRequestId() };
    isSending = send.disabled = true;
    patch(problem);
    write("");
    field.focus();
    const turn = await addressee.send(latest).catch(Failure.of);
    isSending = send.disabled = false;
    if (turn instanceof Failure) {
      write([text, field.value].filter(Boolean).join("\n"));
      return patch(problem, callout("failed", "Could not send", turn.message));
    }
    latest = { text: "", requestId: "" };
    app.refresh();
    if (sent) return sent(turn);
    if (!element.isConnected) return;
    keepDraft(place, "");
    place = delegationLink(turn.id);
    write(field.value);
    app.open(turn);
  }

  return {
    element,
    /** With nobody to send to, the box is hidden. @param {Addressee | undefined} to */
    address(to) {
      addressee = to;
      element.hidden = !to;
      field.placeholder = field.ariaLabel = to?.prompt ?? "";
      send.disabled = isSending || !to?.send;
    },
    /** @param {string} text */
    fill(text) {
      write(text);
      field.focus();
    },
  };
}
