// A conversation as one chat: the open turn's main lane among the other turns, and the box for the next message.

/** @import { Delegation } from "../api/types.js" */
/** @import { App } from "../main.js" */
/** @import { Lane } from "../model/reducer.js" */
/** @import { Addressee } from "./composer.js" */
import { Failure, newRequestId } from "../api/client.js";
import { isRepeatable, lacksFiles, repeatable } from "../model/commands.js";
import { asks, owns, standing } from "../model/format.js";
import { delegationLink } from "../model/route.js";
import { arrange, h, patch } from "../ui/dom.js";
import { callout } from "../ui/status.js";
import { composer } from "./composer.js";
import { answerSlot, inInbox, isApproval } from "./question.js";
import { transcript } from "./transcript.js";
import { requestOf, turnList } from "./turns.js";

const BUDGET = 200;

/** @param {App} app @param {Delegation} delegation */
export function conversation(app, delegation) {
  const { id, agent, user, labels } = delegation;
  const text = transcript("Conversation", BUDGET);
  const [earlier, later] = [turnList(app, "earlier"), turnList(app, "later")];
  const [box, decision] = [composer(app, delegationLink(id)), answerSlot(app, app.open)];
  const [unlisted, problem] = [h("div", { role: "alert" }), h("div", { role: "alert" })];
  const retry = h("button", { onclick: tryAgain }, "Try again");
  const retryId = newRequestId();
  const title = h("h2", { class: "title" }, "Conversation");
  const element = h("section", { class: "conversation" }, title, text.element, decision.element, box.element);
  arrange(text.head, unlisted, earlier.element, requestOf(delegation));
  arrange(text.tail, h("div", { class: "retry" }, retry), problem);
  arrange(text.foot, later.element);
  /** @type {Delegation[] | undefined} */
  let listed;
  let place = -1;

  async function tryAgain() {
    retry.disabled = true;
    const turn = await app.client.start(agent, { ...repeatable(delegation), requestId: retryId }).catch(Failure.of);
    retry.disabled = false;
    if (turn instanceof Failure) return patch(problem, callout("failed", "Could not send", turn.message));
    app.refresh();
    app.open(turn);
  }

  /** @param {Delegation} last @param {Delegation | undefined} asking @param {boolean} isOwn @returns {Addressee | undefined} */
  function addressee(last, asking, isOwn) {
    if (asking && (isOwn || inInbox(app, asking.id))) {
      return { prompt: `Answer ${agent}`, send: (message) => app.client.answer(asking.id, message) };
    }
    if (!isOwn) return undefined;
    const contextId = last.outcome?.contextId ?? last.contextId ?? last.request?.contextId;
    if (!last.outcome) return { prompt: `Write to ${agent}, and send once it has answered` };
    return {
      prompt: contextId ? `Follow up with ${agent}` : `Ask ${agent}`,
      send: (message) => app.client.start(agent, { ...message, contextId, user, labels }),
    };
  }

  /**
   * @param {Delegation[]} turns of the conversation, oldest first @param {Failure | undefined} failure to list them
   * @param {Lane} [main]
   */
  function show(turns, failure, main) {
    if (turns !== listed) {
      [listed, place] = [turns, turns.findIndex((turn) => turn.id === id)];
      const began = Date.parse(delegation.createTime);
      earlier.show(turns.filter((turn, index) => (place < 0 ? Date.parse(turn.createTime) < began : index < place)));
      later.show(place < 0 ? [] : turns.slice(place + 1));
    }
    patch(
      unlisted,
      failure && !failure.passing && callout("failed", "Could not load the other turns", failure.message),
    );
    if (main) text.show(main);

    // The events tell of the open turn's end before any list does.
    const state = main?.state ?? delegation.state;
    const outcome = main?.outcome ?? (state === "STATE_LOST" ? {} : undefined);
    const following = place < 0 ? [] : turns.slice(place + 1);
    const last = following.at(-1) ?? { ...delegation, state, outcome };
    // A question is open again if its answer did not arrive, and then is not the last turn.
    const reopened = turns.findLast(
      (turn) => turn.questionState === "QUESTION_STATE_OPEN" && turn.id === last.questionId,
    );
    const isAsking = asks(following.length > 0 ? standing(last) : state);
    const asking = isAsking ? last : last.outcome && reopened;
    const question = inInbox(app, asking?.id);
    const isOwn = !app.gateway || owns(app.gateway, delegation);
    decision.show(question && isApproval(question) ? question : undefined);
    box.address(addressee(last, asking, isOwn));
    const mayRepeat = isOwn && following.length === 0 && isRepeatable(delegation) && !lacksFiles(delegation);
    retry.hidden = !(mayRepeat && /FAILED|LOST/.test(state ?? ""));
  }
  return { element, show };
}
