// What an agent asks, and the controls that answer it.

/** @import { Delegation, Outcome, Question } from "../api/types.js" */
/** @import { App } from "../main.js" */
import { Failure, newRequestId } from "../api/client.js";
import { markdown } from "../markdown/blocks.js";
import { clip, revealed } from "../model/format.js";
import { h, onSingleClick, patch } from "../ui/dom.js";
import { draftAt, keepDraft } from "../ui/drafts.js";
import { callout, exactJson } from "../ui/status.js";
import { composer } from "./composer.js";

const QUESTION_LENGTH = 8192;

/** @param {Outcome | Question} asking */
export function questionBody({ question = "", inputRequest }) {
  const calls = (inputRequest?.approvals ?? []).map(({ name, arguments: given }) =>
    h(
      "div",
      { class: "gated" },
      h("span", { class: "tool" }, revealed(name || "tool")),
      ...exactJson("Arguments", given),
    ),
  );
  // The gateway also words each call as a line of the question.
  const repeats = (/** @type {string} */ line) =>
    inputRequest?.approvals?.some(
      ({ name }) => line === `Approve ${name}?` || line.startsWith(`Approve ${name} with `),
    );
  const words = question
    .split("\n")
    .filter((line) => !repeats(line))
    .join("\n");
  return [h("div", { class: "answer" }, ...markdown(clip(words, QUESTION_LENGTH))), ...calls];
}

/** @param {Outcome | Question} asking */
export function isApproval({ inputRequest }) {
  return Boolean(inputRequest?.approvals?.length);
}

/**
 * Approve and Deny for an approval, and a box for any other question.
 *
 * @param {App} app @param {Question} question @param {(turn: Delegation) => void} answered
 */
export function answerForm(app, question, answered) {
  if (isApproval(question)) return decisionForm(app, question, answered);
  const box = composer(app, `question/${question.id}`, answered);
  box.address({ prompt: `Answer ${question.agent}`, send: (message) => send(app, question, message) });
  return box.element;
}

/** @param {App} app @param {Question} question @param {Parameters<App["answers"]["send"]>[1]} answer */
function send(app, question, answer) {
  app.notify();
  return app.answers.send(question, answer);
}

/** @param {App} app @param {Question} question @param {(turn: Delegation) => void} answered */
function decisionForm(app, question, answered) {
  const place = `reason/${question.id}`;
  const reason = h("input", { placeholder: "Reason (optional)", "aria-label": "Reason", value: draftAt(place) });
  reason.addEventListener("input", () => keepDraft(place, reason.value));
  const problem = h("div", { role: "alert" });
  const controls = h(
    "fieldset",
    {},
    h("button", { class: "primary", onclick: onSingleClick(() => decide(true)) }, "Approve"),
    h("button", { class: "danger", onclick: onSingleClick(() => decide(false)) }, "Deny"),
    reason,
  );

  /** A decision that is sent again after a lost reply joins the turn that it began. */
  let latest = { sent: "", requestId: "" };

  /** @param {boolean} approve */
  async function decide(approve) {
    const callIds = question.inputRequest?.approvals?.flatMap((call) => call.id ?? []);
    const decision = { approve, reason: reason.value, callIds };
    const sent = JSON.stringify(decision);
    if (latest.sent !== sent) latest = { sent, requestId: newRequestId() };
    controls.disabled = true;
    const turn = await send(app, question, { decision, requestId: latest.requestId }).catch(Failure.of);
    controls.disabled = false;
    patch(problem, turn instanceof Failure && callout("failed", "Could not send", turn.message));
    app.refresh();
    if (turn instanceof Failure) return;
    latest = { sent: "", requestId: "" };
    keepDraft(place, "");
    answered(turn);
  }
  return h("div", { class: "decision" }, controls, problem);
}

/** A place for the form of one question, which lasts for as long as that is in the inbox. */
export function answerSlot(/** @type {App} */ app, /** @type {(turn: Delegation) => void} */ answered = () => {}) {
  const element = h("div");
  /** @type {string | undefined} */
  let shown;
  return {
    element,
    /** @param {Question | undefined} question */
    show(question) {
      if (question?.id === shown) return;
      shown = question?.id;
      element.replaceChildren(...(question ? [answerForm(app, question, answered)] : []));
    },
  };
}

/** The question that this delegation asks, if it is open and yours to answer. @param {App} app @param {string} [id] */
export function inInbox({ questions }, id) {
  return Array.isArray(questions) ? questions.find((question) => question.id === id) : undefined;
}
