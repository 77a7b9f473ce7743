// Requests to the gateway. Every one is safe to repeat.

import { refusal, UnreachableError } from "./errors.js";
import { Backoff, isTransient } from "./retry.js";

// A silent stream gets a comment every 10 seconds, and no other call is held for longer.
const SILENCE_MS = 30_000;

export interface Call {
  method: "GET" | "POST";
  path: string;
  body?: object;
  /** Outlives the page that sends it. */
  keepalive?: boolean;
}

export function onDelegation(method: Call["method"], id: string, suffix = ""): Call {
  return { method, path: `delegations/${encodeURIComponent(id)}${suffix}` };
}

export class Http {
  constructor(
    private readonly url: string,
    private readonly headers: () => Promise<Record<string, string>>,
    private readonly fetcher: typeof fetch,
    readonly retryForMs: number,
  ) {}

  /** The reply's JSON. The signal ends the retries, but not an attempt: its reply may name work to cancel. */
  async send<T>(call: Call, signal?: AbortSignal, patienceMs = this.retryForMs): Promise<T> {
    const backoff = new Backoff(patienceMs);
    signal?.throwIfAborted();
    for (;;) {
      try {
        let body = "";
        for await (const chunk of this.read(call)) body += chunk;
        return JSON.parse(body);
      } catch (error) {
        if (!isTransient(error)) throw error;
        await backoff.pauseAfter(error, signal);
      }
    }
  }

  /** One attempt's reply, as it arrives. */
  async *read({ method, path, body, keepalive }: Call, signal?: AbortSignal): AsyncGenerator<string, void> {
    const headers = { ...(await this.headers()), ...(body && { "content-type": "application/json" }) };
    const connection = new AbortController();
    const abort = () => connection.abort();
    const request = { method, headers, body: JSON.stringify(body), keepalive, signal: connection.signal };

    const arrival = async <T>(pending: Promise<T>): Promise<T> => {
      const timer = setTimeout(abort, SILENCE_MS);
      try {
        return await pending;
      } catch (cause) {
        signal?.throwIfAborted();
        const detail = connection.signal.aborted ? "it is silent" : ((cause as Error).cause ?? cause);
        throw new UnreachableError(`no answer from ${this.url}: ${detail}`, { cause });
      } finally {
        clearTimeout(timer);
      }
    };

    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    try {
      // A browser's `fetch` refuses to be called as a method.
      const fetcher = this.fetcher;
      const response = await arrival(fetcher(`${this.url}/v1/${path}`, request));
      if (!response.ok) {
        throw refusal(response.status, await arrival(response.text()), response.headers.get("retry-after"));
      }
      const reader = response.body?.getReader();
      const decoder = new TextDecoder();
      while (reader) {
        const { done, value } = await arrival(reader.read());
        if (done) break;
        yield decoder.decode(value, { stream: true });
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      abort();
    }
  }
}
