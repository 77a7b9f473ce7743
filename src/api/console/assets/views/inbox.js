// The questions and approvals that wait for you.

/** @import { Gateway, Question } from "../api/types.js" */
/** @import { App, Page } from "../main.js" */
import { Failure } from "../api/client.js";
import { label, moment, owner, owns } from "../model/format.js";
import { delegationLink } from "../model/route.js";
import { arrange, h, onSingleClick, patch } from "../ui/dom.js";
import { failedToLoad, homeCrumb, mark, placeholder } from "../ui/status.js";
import { answerForm, isApproval, questionBody } from "./question.js";

/** @param {App} app @returns {Page} */
export function inboxPage(app) {
  const bar = h("header", { class: "bar" });
  const [list, nothing] = [h("div", { class: "questions" }), h("div")];
  const body = h("div", { class: "scroll" }, h("div", { class: "column" }, list, nothing));
  /** The oldest is first, so that a new card never moves a button under the pointer. @type {Map<string, HTMLElement>} */
  let cards = new Map();
  document.title = "Inbox · Baton";

  /** @param {Question} question @param {Gateway} gateway */
  function card(question, gateway) {
    const { id, agent, caller, user, state, ancestors = [], createTime, expireTime } = question;
    const chain = [...ancestors, { agent, caller, delegationId: id }];
    // An approver may answer for work that they cannot open.
    const visible = chain.filter((step) => gateway.admin || owns(gateway, { caller: step.caller, user }));
    const links = chain.map((step) =>
      h("a", { href: visible.includes(step) && delegationLink(step.delegationId) }, step.agent),
    );
    /** @param {string} title @param {string} [turnId] of the answer, which whoever gave it may open */
    function report(title, turnId) {
      const next = visible.at(0) ?? (turnId ? { agent, delegationId: turnId } : undefined);
      const detail = next && h("a", { href: delegationLink(next.delegationId) }, `Follow ${next.agent}`);
      app.notify({ tone: "completed", title, detail });
    }
    async function withdraw() {
      const answer = await app.client.withdraw(id).catch(Failure.of);
      if (answer instanceof Failure)
        app.notify({ tone: "failed", title: "Could not withdraw", detail: answer.message });
      else report(`The question of ${agent} is withdrawn`);
      app.refresh();
    }
    const times = [owner(question), `asked ${moment(createTime)}`, expireTime && `expires ${moment(expireTime)}`];
    return h(
      "article",
      { class: "question", "aria-label": `Question of ${agent}` },
      h(
        "header",
        {},
        mark(state),
        h("nav", { class: "chain", "aria-label": "Asked through" }, ...links),
        h("span", { class: "chip" }, isApproval(question) ? "Approval" : label(state)),
        h(
          "button",
          { class: "quiet", title: "Cancels the task that waits", onclick: onSingleClick(withdraw) },
          "Withdraw",
        ),
      ),
      h("p", { class: "faint" }, times.filter(Boolean).join(" · ")),
      ...questionBody(question),
      answerForm(app, question, (turn) => report(`Your answer is on its way to ${agent}`, turn.id)),
    );
  }

  function draw() {
    const { questions, gateway } = app;
    const open = Array.isArray(questions) ? questions.toReversed() : [];
    if (gateway) cards = new Map(open.map((it) => [it.id, cards.get(it.id) ?? card(it, gateway)]));
    patch(bar, homeCrumb(), h("h1", {}, "Inbox"), open.length > 0 && h("span", { class: "faint" }, `${open.length}`));
    arrange(list, ...cards.values());
    if (questions instanceof Failure) patch(nothing, failedToLoad("questions", questions));
    else if (!questions || !gateway) patch(nothing, placeholder("Loading questions…"));
    else
      patch(nothing, open.length === 0 && placeholder("Nothing waits for you", "Questions and approvals come here."));
  }
  return { element: h("div", { class: "page" }, bar, body), draw };
}
