// The questions and approvals that wait for you.

/** @import { Question } from "../api/types.js" */
/** @import { App, Page } from "../main.js" */
import { Failure } from "../api/client.js";
import { label, moment, owner } from "../model/format.js";
import { delegationLink } from "../model/route.js";
import { arrange, h, patch } from "../ui/dom.js";
import { callout, failedToLoad, homeCrumb, mark, placeholder } from "../ui/status.js";
import { answerForm, isApproval, questionBody } from "./question.js";

/** @param {App} app @returns {Page} */
export function inboxPage(app) {
  const bar = h("header", { class: "bar" });
  const [news, list, nothing] = [h("div", { role: "status" }), h("div", { class: "questions" }), h("div")];
  const body = h("div", { class: "scroll" }, h("div", { class: "column" }, news, list, nothing));
  /** The oldest is first, so that a new card never moves a button under the pointer. @type {Map<string, HTMLElement>} */
  let cards = new Map();
  document.title = "Inbox · Baton";

  /** @param {Question} question */
  function card(question) {
    const { id, agent, state, ancestors = [], createTime, expireTime } = question;
    const chain = [...ancestors, { agent, delegationId: id }];
    const links = chain.map((step) => h("a", { href: delegationLink(step.delegationId) }, step.agent));
    /** @param {string} what */
    function report(what) {
      const link = h("a", { href: delegationLink(chain[0].delegationId) }, `Follow ${chain[0].agent}`);
      patch(news, callout("completed", what, link));
    }
    async function withdraw() {
      const answer = await app.client.withdraw(id).catch(Failure.of);
      if (answer instanceof Failure) patch(news, callout("failed", "Could not withdraw", answer.message));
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
        h("button", { class: "quiet", title: "Cancels the task that waits", onclick: withdraw }, "Withdraw"),
      ),
      h("p", { class: "faint" }, times.filter(Boolean).join(" · ")),
      ...questionBody(question),
      answerForm(app, question, () => report(`Your answer is on its way to ${agent}`)),
    );
  }

  function draw() {
    const { questions } = app;
    const open = Array.isArray(questions) ? questions.toReversed() : [];
    cards = new Map(open.map((question) => [question.id, cards.get(question.id) ?? card(question)]));
    patch(bar, homeCrumb(), h("h1", {}, "Inbox"), open.length > 0 && h("span", { class: "faint" }, `${open.length}`));
    arrange(list, ...cards.values());
    if (!questions) patch(nothing, placeholder("Loading questions…"));
    else if (questions instanceof Failure) patch(nothing, failedToLoad("questions", questions));
    else
      patch(nothing, open.length === 0 && placeholder("Nothing waits for you", "Questions and approvals come here."));
  }
  return { element: h("div", { class: "page" }, bar, body), draw };
}
