// The main conversation: the turns around this one, what was asked, the main lane, and the box for the next message.

/** @import { Delegation } from "../api/types.js" */
/** @import { App } from "../main.js" */
/** @import { Lane } from "../model/reducer.js" */
import { asked, clip } from "../model/format.js";
import { delegationLink } from "../model/route.js";
import { h, patch } from "../ui/dom.js";
import { mark } from "../ui/status.js";
import { composer } from "./composer.js";
import { transcript } from "./transcript.js";

const BUDGET = 200;
const REQUEST_LENGTH = 8192;

/** @param {App} app */
export function conversation(app) {
  const text = transcript("Conversation", BUDGET);
  const box = composer(app);
  const next = h("div", { class: "next" });
  const title = h("h2", { class: "title" }, "Conversation");
  const element = h("section", { class: "conversation" }, title, text.element, next, box.element);

  /** @param {Delegation} delegation @param {Delegation[]} turns of its conversation, oldest first @param {Lane} [main] */
  function show({ id, agent, createTime, request }, turns, main) {
    const others = turns.filter((turn) => turn.id !== id);
    const before = others.filter((turn) => Date.parse(turn.createTime) <= Date.parse(createTime));
    const following = others[before.length];
    patch(
      text.head,
      ...before.flatMap(earlierTurn),
      h("p", { class: "request" }, clip(asked(request), REQUEST_LENGTH)),
    );
    if (main) text.show(main);
    patch(next, following && turnLink(following, "Next turn"));

    const { state = "", contextId, taskId } = main?.outcome ?? {};
    if (following || !(contextId || taskId)) box.address(undefined);
    else if (state.endsWith("_REQUIRED")) box.address({ agent, contextId, taskId, prompt: `Answer ${agent}` });
    else box.address(contextId ? { agent, contextId, prompt: `Follow up with ${agent}` } : undefined);
  }
  return { element, show };
}

/** @param {Delegation} turn */
function earlierTurn(turn) {
  const { question, text, error } = turn.outcome ?? {};
  const reply = question || text || error?.message;
  return [turnLink(turn, "Earlier"), reply && h("p", { class: "reply" }, clip(reply, 300))];
}

/** @param {Delegation} turn @param {string} when */
function turnLink({ id, state, request }, when) {
  const words = h("span", { class: "glimpse" }, clip(asked(request), 200));
  return h("a", { class: "turn", href: delegationLink(id) }, mark(state), words, h("span", { class: "faint" }, when));
}
