// Which failures are tried again, and when.

import { type BatonError, RefusedError, UnreachableError } from "./errors.js";

// An open circuit is left out: it is there to fail fast.
const TRANSIENT = ["SHUTTING_DOWN", "JOURNAL_UNAVAILABLE", "ISSUER_UNAVAILABLE", "OVERLOADED"];
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;

export function isTransient(error: unknown): error is BatonError {
  return error instanceof UnreachableError || (error instanceof RefusedError && TRANSIENT.includes(error.reason));
}

/** Growing pauses, until failures have lasted for `patienceMs`. */
export class Backoff {
  #failingSince?: number;
  #pauseMs = FIRST_PAUSE_MS;

  constructor(private readonly patienceMs: number) {}

  reset(): void {
    this.#failingSince = undefined;
    this.#pauseMs = FIRST_PAUSE_MS;
  }

  /** Waits before the next attempt. Throws the error if no time is left. */
  async pauseAfter(error: BatonError, signal?: AbortSignal): Promise<void> {
    const now = performance.now();
    this.#failingSince ??= now;
    const advised = error instanceof RefusedError ? error.retryAfterMs : undefined;
    const pauseMs = (advised ?? 0) + (this.#pauseMs * (1 + Math.random())) / 2;
    if (now + pauseMs > this.#failingSince + this.patienceMs) throw error;
    this.#pauseMs = Math.min(this.#pauseMs * 2, LONGEST_PAUSE_MS);
    signal?.throwIfAborted();
    await new Promise<void>((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      const timer = setTimeout(wake, pauseMs);
      signal?.addEventListener("abort", wake);
    });
    signal?.throwIfAborted();
  }
}
