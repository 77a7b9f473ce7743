import { type Call, Http, onDelegation } from "./http.js";
import { type Parent, parentIn, type ServedRequest } from "./parent.js";
import { Stream } from "./stream.js";
import type { Budget, Decision, Delegation, JsonObject, Part, Question, Result } from "./types.js";

export interface Settings {
  /** The gateway's HTTP address. By default BATON_URL, else `http://127.0.0.1:7411`. */
  url?: string;
  /** A key or a token, or a function that gives the current one. By default BATON_TOKEN. */
  token?: string | (() => string | Promise<string>);
  /** A call fails once the gateway has been away for this long. By default 30 seconds. */
  retryForMs?: number;
  /** For your own TLS settings, headers or cookies. */
  fetch?: typeof fetch;
}

/** The fields of `DelegateRequest`. */
export interface Options {
  parts?: Part[];
  contextId?: string;
  taskId?: string;
  decision?: Decision;
  timeoutMs?: number;
  requestId?: string;
  waitForAnswer?: boolean;
  user?: string;
  labels?: Record<string, string>;
  budget?: Budget;
  webhook?: { url: string };
  /** The calling agent's tool call that this work serves. */
  toolCallId?: string;
  metadata?: JsonObject;
  requestMetadata?: JsonObject;
  acceptedOutputModes?: string[];
  historyLength?: number;
  referenceTaskIds?: string[];
  extensions?: string[];
}

interface Abortable {
  signal?: AbortSignal;
}

/** A gateway's HTTP API. */
export class Baton {
  readonly #settings: Settings;
  readonly #http: Http;
  #parent: Parent = { headers: {} };

  constructor(settings: Settings = {}) {
    const env = (globalThis as { process?: { env?: Record<string, string | undefined> } }).process?.env ?? {};
    const { url = env.BATON_URL || "http://127.0.0.1:7411", token = env.BATON_TOKEN ?? "" } = settings;
    if (!/^https?:\/\/[^@/]+(\/|$)/.test(url)) {
      throw new TypeError("the gateway's URL must begin with http:// or https://, and hold no credentials");
    }
    const headers = async () => {
      const current = (typeof token === "string" ? token : await token()).trim();
      // `fetch` would quote the token in its own error.
      if (/[^ -~]/.test(current)) throw new TypeError("the token must be one line of ASCII");
      return { ...this.#parent.headers, ...(current && { authorization: `Bearer ${current}` }) };
    };
    this.#settings = { ...settings, url, token };
    this.#http = new Http(url.replace(/\/$/, ""), headers, settings.fetch ?? fetch, settings.retryForMs ?? 30_000);
  }

  /** A client whose work joins the lanes and the trace of the request that an agent is serving. */
  within(request: ServedRequest): Baton {
    const client = new Baton(this.#settings);
    client.#parent = parentIn(request);
    return client;
  }

  /** Waits for the outcome. An abort cancels the work. */
  delegate(agent: string, text: string, options: Options & Abortable = {}): Promise<Result> {
    return this.stream(agent, text, options).result();
  }

  /** Closing or aborting the stream before the outcome cancels the work. */
  stream(agent: string, text: string, { signal, ...options }: Options & Abortable = {}): Stream {
    return new Stream(this.#http, this.#start(agent, text, options), signal);
  }

  /** Starts work that goes on without you. */
  start(agent: string, text: string, options: Options = {}): Promise<Delegation> {
    return this.#http.send(this.#start(agent, text, options));
  }

  /** Follows work from its first event. Leaving cancels nothing. */
  watch(id: string, { signal }: Abortable = {}): Stream {
    return new Stream(this.#http, id, signal);
  }

  /** Waits for the outcome of work that has been started. Leaving cancels nothing. */
  wait(id: string, options: Abortable = {}): Promise<Result> {
    return this.watch(id, options).result();
  }

  get(id: string): Promise<Delegation> {
    return this.#http.send(onDelegation("GET", id));
  }

  cancel(id: string): Promise<Delegation> {
    return this.#http.send(onDelegation("POST", id, ":cancel"));
  }

  /** The open questions that you may answer, newest first. */
  async *questions(agent = ""): AsyncGenerator<Question, void> {
    let pageToken = "";
    do {
      const path = `questions?${new URLSearchParams({ agent, pageToken })}`;
      const page = await this.#http.send<{ questions?: Question[]; nextPageToken?: string }>({ method: "GET", path });
      yield* page.questions ?? [];
      pageToken = page.nextPageToken ?? "";
    } while (pageToken);
  }

  /** Starts the turn that carries the answer. `wait` or `watch` follows it. */
  answer(question: Question | string, text: string, more: { parts?: Part[]; user?: string } = {}): Promise<Delegation> {
    return this.#close(question, "answer", { ...more, text, requestId: newRequestId() });
  }

  /** Lets the calls in `question.inputRequest.approvals` run, and no others. */
  approve(question: Question, reason = "", more: { user?: string } = {}): Promise<Delegation> {
    return this.#decide(question, { approve: true, reason }, more);
  }

  deny(question: Question, reason = "", more: { user?: string } = {}): Promise<Delegation> {
    return this.#decide(question, { approve: false, reason }, more);
  }

  /** Closes a question with no answer, and cancels the task that waits. */
  withdraw(question: Question | string): Promise<Delegation> {
    return this.#close(question, "withdraw", {});
  }

  #decide(question: Question, decision: Decision, more: object): Promise<Delegation> {
    const callIds = question.inputRequest?.approvals?.map(({ id }) => id);
    return this.#close(question, "answer", { ...more, decision: { ...decision, callIds }, requestId: newRequestId() });
  }

  #close(question: Question | string, verb: string, body: object): Promise<Delegation> {
    const id = typeof question === "string" ? question : question.id;
    return this.#http.send({ method: "POST", path: `questions/${encodeURIComponent(id)}:${verb}`, body });
  }

  #start(agent: string, text: string, { timeoutMs, toolCallId, requestId, ...options }: Options): Call {
    const timeout = timeoutMs === undefined ? undefined : `${(timeoutMs / 1000).toFixed(3)}s`;
    const parent = { token: this.#parent.token, toolCallId };
    const body = { ...options, text, timeout, parent, requestId: requestId || newRequestId() };
    return { method: "POST", path: `agents/${encodeURIComponent(agent)}:start`, body };
  }
}

// A page that is served without TLS has no `crypto.randomUUID`.
function newRequestId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
