// Asking again and again, while someone is looking.

import { Failure } from "./client.js";

/**
 * Calls `ask` now, and `periodMs` after each answer, until the signal aborts. Returns a function that asks at once; the
 * answer to an earlier question is then dropped.
 *
 * @template T
 * @param {number} periodMs
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} ask
 * @param {(answer: T | Failure) => void} take
 */
export function poll(periodMs, signal, ask, take) {
  let latest = 0;
  async function askNow() {
    const round = ++latest;
    const current = () => round === latest && !signal.aborted;
    while (current()) {
      const answer = await ask().catch(Failure.of);
      if (current()) take(answer);
      await pause(periodMs);
    }
  }
  askNow();
  return () => void askNow();
}

/** Waits that long, and then for as long as the tab is hidden. @param {number} milliseconds */
export async function pause(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  await untilVisible();
}

export async function untilVisible() {
  if (!document.hidden) return;
  await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
}
