// The turns of a conversation, kept up to date.

/** @import { Client } from "./client.js" */
/** @import { Delegation } from "./types.js" */
import { Failure } from "./client.js";
import { poll } from "./poll.js";

const PERIOD_MS = 2000;
/** The first reading takes all the turns, and each later one the latest. */
const PAGE_SIZES = { first: "500", later: "20" };
/** A list cuts each text at 1 KiB, which is at least this many characters. */
const CUT_LENGTH = 300;

/**
 * The conversation that was open last, so that going from turn to turn does not blank it.
 *
 * @type {{key: string, turns: Delegation[], wholes: Map<string, Promise<Delegation>>}}
 */
let kept = { key: "", turns: [], wholes: new Map() };

/**
 * Gives `take` the summaries of the turns, oldest first, until the signal aborts. Returns a function that asks at once.
 *
 * @param {Client} client @param {Delegation} turn any that has a context or a task @param {AbortSignal} signal
 * @param {(turns: Delegation[] | Failure) => void} take
 */
export function followTurns(client, { agent, caller, user, contextId, taskId }, signal, take) {
  const filter = contextId ? { agent, contextId } : { agent, taskId };
  const key = JSON.stringify([filter, caller, user]);
  if (kept.key !== key) kept = { key, turns: [], wholes: new Map() };
  const conversation = kept;
  /** @type {Delegation[] | undefined} */
  let known;

  /** Reads back from the newest, until it meets the turns that it knows. */
  async function read() {
    /** @type {Delegation[]} */
    let turns = [];
    let pageToken;
    do {
      const page = await client.delegations({ ...filter, pageToken, pageSize: PAGE_SIZES[known ? "later" : "first"] });
      // An administrator is also shown the work of others who chose the same id.
      const own = (page.delegations ?? []).filter((turn) => turn.caller === caller && turn.user === user);
      turns = own.reverse().concat(turns);
      pageToken = page.nextPageToken;
      const met = known?.findIndex(({ id }) => id === turns[0]?.id) ?? -1;
      if (pageToken && known && met >= 0) return known.slice(0, met).concat(turns);
    } while (pageToken);
    return turns;
  }

  take(conversation.turns);
  return poll(PERIOD_MS, signal, read, (answer) => {
    if (!(answer instanceof Failure)) conversation.turns = known = answer;
    take(answer);
  });
}

/** Whether a turn's summary may lack some of what was said. @param {Delegation} turn */
export function isAbridged({ request, outcome }) {
  const texts = [request?.text, outcome?.text, outcome?.question, outcome?.error?.message];
  const hasNoWords = !(request?.text || request?.decision) || !(outcome?.text || outcome?.question || outcome?.error);
  return hasNoWords || Boolean(outcome?.inputRequest?.approvals) || texts.some((text = "") => text.length > CUT_LENGTH);
}

/** A turn that has ended, with all its words and without the bytes of its files. @param {Client} client @param {string} id */
export function wholeTurn(client, id) {
  const { wholes } = kept;
  const whole = wholes.get(id) ?? client.delegation(id).then(withoutBytes);
  wholes.set(id, whole);
  whole.catch(() => wholes.delete(id));
  return whole;
}

/** @param {Delegation} turn */
function withoutBytes(turn) {
  for (const { parts = [] } of turn.outcome?.artifacts ?? []) for (const part of parts) part.raw &&= "";
  return turn;
}
