// The modal dialogs.

/** @import { Failure } from "../api/client.js" */
/** @import { Child } from "../ui/dom.js" */
import { h } from "../ui/dom.js";
import { callout } from "../ui/status.js";

const KEYS = [
  ["j k", "Open the next or the previous delegation"],
  ["/", "Search the delegations"],
  ["a i s", "Go to the agents, the inbox or spend"],
  ["1 2 3 4", "Overview, waterfall, artifacts, events"],
  ["↑ ↓ Home End", "Move in the waterfall or the events"],
  ["m", "Write a message; Enter sends it"],
  ["Esc", "Leave a field, a selection or a dialog"],
  ["t", "Switch between light and dark"],
  ["?", "Show these keys"],
];

/** @param {string} title @param {Child[]} children */
export function open(title, ...children) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), ...children);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @param {string} title @param {Child[]} children */
function inform(title, ...children) {
  const dialog = open(title, ...children, h("button", { onclick: () => dialog.close() }, "Close"));
}

export function showKeys() {
  const rows = KEYS.map(([keys, does]) =>
    h("div", {}, h("dt", {}, ...keys.split(" ").map((key) => h("kbd", {}, key))), h("dd", {}, does)),
  );
  inform("Keyboard shortcuts", h("dl", { class: "keys" }, ...rows));
}

/** Shows text ready to be copied by hand. @param {string} why @param {string} text */
export function showToCopy(why, text) {
  const field = h("textarea", { class: "mono", readonly: true, rows: 8, "aria-label": "Text to copy" }, text);
  inform("Copy", h("p", {}, why), field);
  field.select();
}

/** Nothing works without a token, so this dialog stays until it has one. @param {Failure} [failure] @returns {Promise<string>} */
export function askForToken(failure) {
  return new Promise((resolve) => {
    // Only what a header can hold.
    const rules = { required: true, pattern: "\\s*[!-~]+\\s*", title: "The token alone, with no spaces" };
    const field = h("input", { type: "password", autocomplete: "off", "aria-label": "Token", ...rules });
    let given = false;
    const submit = (/** @type {Event} */ event) => {
      event.preventDefault();
      given = true;
      resolve(field.value.trim());
      dialog.close();
    };
    const dialog = open(
      "This gateway needs a token",
      h("p", {}, "Enter the key or token that you call it with. It is kept in this tab until you close it."),
      failure &&
        callout("failed", failure.passing ? "Could not check the token" : "That token was refused", failure.message),
      h("form", { onsubmit: submit }, field, h("button", { class: "primary" }, "Sign in")),
    );
    dialog.addEventListener("close", () => given || resolve(askForToken(failure)));
  });
}
