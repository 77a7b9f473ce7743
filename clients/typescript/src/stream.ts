import { Follower, type News } from "./follower.js";
import { type Call, type Http, onDelegation } from "./http.js";
import type { Delegation, Event, Outcome, Result } from "./types.js";
import type { View } from "./view.js";

/** How long the cancel of abandoned work is retried. */
const CANCEL_PATIENCE_MS = 5000;

/**
 * A delegation as it happens. Iterate it for the events, or its `text()`; either keeps `view` up to date.
 * The first read starts the work. Leaving a loop closes the stream.
 */
export class Stream implements AsyncIterable<Event> {
  /** The delegation's id, once the work has started. */
  id = "";
  readonly #http: Http;
  readonly #follower: Follower;
  readonly #closing = new AbortController();
  readonly #news: AsyncGenerator<News, void>;

  constructor(http: Http, startOrId: Call | string, signal?: AbortSignal) {
    this.#http = http;
    this.#follower = new Follower(http);
    this.#news = this.#read(startOrId, signal);
  }

  get view(): View {
    return this.#follower.view;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Event, void> {
    for await (const { event } of this.#news) if (event) yield event;
  }

  /** The pieces of `view.main.text`: the agent's progress and answer, with no thinking and no sub-agent's text. */
  async *text(): AsyncGenerator<string, void> {
    for await (const { text } of this.#news) if (text) yield text;
  }

  /** Reads on to the outcome, and closes the stream. Lanes in the background may still be running. */
  async result(): Promise<Result> {
    if (!this.view.main.outcome) {
      for await (const _ of this.#news) if (this.view.main.outcome) break;
    }
    if (!this.view.main.outcome) throw new Error("the stream was closed before its outcome");
    this.#follower.throwIfBroken(this.id);
    return resultOf(await this.#http.send(onDelegation("GET", this.id)));
  }

  /** Stops reading, as an abort does. Work that this stream started is canceled, unless it has its outcome. */
  async close(): Promise<void> {
    this.#closing.abort();
    await this.#news.return();
  }

  async *#read(startOrId: Call | string, given?: AbortSignal): AsyncGenerator<News, void> {
    const signal = given ? AbortSignal.any([given, this.#closing.signal]) : this.#closing.signal;
    if (typeof startOrId === "string") {
      this.id = startOrId;
      return yield* this.#follower.follow(this.id, signal);
    }
    this.id = (await this.#http.send<Delegation>(startOrId, signal)).id;
    // An abort cancels at once, even while nobody reads.
    let canceling: Promise<void> | undefined;
    const cancel = () => (canceling ??= this.#cancel());
    signal.addEventListener("abort", cancel);
    try {
      yield* this.#follower.follow(this.id, signal);
    } finally {
      signal.removeEventListener("abort", cancel);
      await cancel();
    }
  }

  async #cancel(): Promise<void> {
    if (this.view.main.outcome) return;
    const call = { ...onDelegation("POST", this.id, ":cancel"), keepalive: true };
    await this.#http.send(call, undefined, CANCEL_PATIENCE_MS).catch((error) => {
      console.warn(`baton: delegation ${this.id} was not canceled, and may still be running: ${error}`);
    });
  }
}

function resultOf(delegation: Delegation & { outcome: Outcome }): Result {
  const { id, agent, state, caller, user, taskId, contextId, traceId } = delegation;
  const { text = "", question = "", inputRequest } = delegation.outcome;
  const asked = { id, agent, state, caller, user, taskId, contextId, traceId, question, inputRequest };
  const asks = state === "STATE_INPUT_REQUIRED" || state === "STATE_AUTH_REQUIRED";
  return { ...delegation, text, question: asks ? asked : undefined };
}
