// Sends answers, and tells of those that came to nothing. Their forms cannot: a form goes when its question closes, and
// an answer is accepted before the agent has it.

/** @import { Client } from "./client.js" */
/** @import { Decision, Question } from "./types.js" */
import { Failure } from "./client.js";

export class Answers {
  #client;
  #report;
  /** The turn that carries each answer, by its question's id. @type {Map<string, string>} */
  #turns = new Map();

  /** @param {Client} client @param {(title: string, reason: string) => void} report */
  constructor(client, report) {
    this.#client = client;
    this.#report = report;
  }

  /** @param {Question} question @param {{text?: string, decision?: Decision, requestId: string}} answer */
  async send({ id, agent }, answer) {
    try {
      const turn = await this.#client.answer(id, answer);
      this.#turns.set(id, turn.id);
      return turn;
    } catch (error) {
      const { reason, message } = Failure.of(error);
      if (reason === "QUESTION_CLOSED") this.#report(`Your answer was not sent to ${agent}`, message);
      throw error;
    }
  }

  /** A question that is open after its answer was accepted has been opened again. @param {Question[]} inbox */
  async check(inbox) {
    for (const { id, agent } of inbox) {
      const turnId = this.#turns.get(id);
      if (!turnId) continue;
      const turn = await this.#client.delegation(turnId).catch(Failure.of);
      const error = turn instanceof Failure ? undefined : turn.outcome?.error;
      if (!error || this.#turns.get(id) !== turnId) continue;
      this.#turns.delete(id);
      this.#report(`Your answer did not reach ${agent}, so its question is open again`, error.message ?? "");
    }
  }
}
