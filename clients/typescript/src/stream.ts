import { Follower, type News } from "./follower.js";
import { type Call, type Http, onDelegation } from "./http.js";
import type { Delegation, Event, Outcome, Result } from "./types.js";
import { askedIn, asks, type View } from "./view.js";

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
    const ending = this.view.main.outcome;
    if (!ending) throw new Error("the stream was closed before its outcome");
    this.#follower.throwIfBroken(this.id);
    // A stream that waits for answers has a turn for each. If a wait was withdrawn, only the stream has the ending.
    let turn = await this.#get(this.id);
    while (asks(turn.state) && !asks(ending.state) && turn.resolution?.delegationId) {
      turn = await this.#get(turn.resolution.delegationId);
    }
    const outcome = asks(turn.state) ? ending : turn.outcome;
    const question = askedIn(outcome, turn.id, turn.agent);
    return { ...turn, state: outcome.state, outcome, text: outcome.text ?? "", question };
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
    try {
      let call: Call | undefined = onDelegation("POST", this.id, ":cancel");
      while (call)
        call = restOfCancel(await this.#http.send({ ...call, keepalive: true }, undefined, CANCEL_PATIENCE_MS));
    } catch (error) {
      console.warn(`baton: delegation ${this.id} was not canceled, and may still be running: ${error}`);
    }
  }

  #get(id: string): Promise<Delegation & { outcome: Outcome }> {
    return this.#http.send(onDelegation("GET", id));
  }
}

/** A turn that has asked is past canceling. What is left is its question, or the turn that answers it. */
function restOfCancel({ id, questionState, resolution }: Delegation): Call | undefined {
  if (questionState === "QUESTION_STATE_OPEN") return { method: "POST", path: `questions/${id}:withdraw`, body: {} };
  return resolution?.delegationId ? onDelegation("POST", resolution.delegationId, ":cancel") : undefined;
}
