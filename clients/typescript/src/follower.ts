// One reader's place in a delegation's events, across connections.

import { BatonError, HandoffError, RefusedError, refusal, UnreachableError } from "./errors.js";
import { type Http, onDelegation } from "./http.js";
import { Backoff, isTransient } from "./retry.js";
import type { Event } from "./types.js";
import { BREAK, View } from "./view.js";

const EVENTS_NOT_KEPT = "EVENTS_NOT_KEPT";

export interface News {
  /** Left out if the reader has had this event already. */
  event?: Event;
  text: string;
}

export class Follower {
  view = new View();
  /** The last event in the view. */
  #after = 0n;
  #delivered = 0n;
  /** Main text that the reader has had, and that the view lacks since it was begun again. */
  #repeat = "";
  readonly #backoff: Backoff;

  constructor(private readonly http: Http) {
    this.#backoff = new Backoff(http.retryForMs);
  }

  async *follow(id: string, signal: AbortSignal): AsyncGenerator<News, void> {
    for (;;) {
      let error: BatonError = new UnreachableError("the stream ended before the work did");
      let hasEnded = false;
      try {
        hasEnded = yield* this.#connect(id, signal);
      } catch (thrown) {
        if (!(thrown instanceof BatonError)) throw thrown;
        error = thrown;
      }
      const isSettled = hasEnded || [...this.view.lanes.values()].every(({ state }) => state !== "STATE_WORKING");
      if (this.view.main.outcome && isSettled) return this.throwIfBroken(id);
      error.delegationId = id;
      if (error.reason === EVENTS_NOT_KEPT && this.#after) {
        // The journal lost events that this reader has seen. What is left of them is folded again, unseen.
        this.#repeat = this.view.main.text + this.#repeat;
        this.view = new View();
        this.#after = 0n;
      } else if (!isTransient(error)) {
        throw error;
      }
      await this.#backoff.pauseAfter(error, signal);
    }
  }

  throwIfBroken(delegationId: string): void {
    const { outcome } = this.view.main;
    if (outcome?.error?.code) throw Object.assign(new HandoffError(outcome), { delegationId });
  }

  /** Reads one connection, and returns whether the gateway had nothing more to send. Each event is on one line. */
  async *#connect(id: string, signal: AbortSignal): AsyncGenerator<News, boolean> {
    let [rest, isError, isEmpty] = ["", false, true];
    for await (const chunk of this.http.read(onDelegation("GET", id, `/events?afterSequence=${this.#after}`), signal)) {
      isEmpty = false;
      const lines = chunk.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) {
        signal.throwIfAborted();
        if (line.startsWith(":")) {
          this.#backoff.reset();
        } else if (line.startsWith("event:")) {
          isError = line.slice(6).trim() === "error";
        } else if (line.startsWith("data:")) {
          if (isError) throw refusal(200, line.slice(5));
          yield this.#take(JSON.parse(line.slice(5)));
        }
      }
    }
    return isEmpty;
  }

  #take(event: Event): News {
    const sequence = BigInt(event.sequence);
    if (BigInt(event.previousSequence ?? sequence - 1n) !== this.#after) {
      throw new RefusedError(EVENTS_NOT_KEPT, `event ${sequence} does not follow event ${this.#after}`);
    }
    this.#after = sequence;
    const text = this.#unseen(this.view.take(event));
    if (event.laneId && event.outcome) event.question = this.view.lanes.get(event.laneId)?.question;
    if (sequence <= this.#delivered) return { text };
    this.#delivered = sequence;
    this.#backoff.reset();
    return { event, text };
  }

  #unseen(text: string): string {
    const repeat = this.#repeat;
    if (repeat.startsWith(text)) {
      this.#repeat = repeat.slice(text.length);
      return "";
    }
    this.#repeat = "";
    if (text.startsWith(repeat)) return text.slice(repeat.length);
    return text.startsWith(BREAK) ? text : BREAK + text;
  }
}
