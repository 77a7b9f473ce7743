// Follows a delegation's events: replay, then live, across breaks. It reads the stream through `fetch`, since an
// `EventSource` cannot send a token in a header.

/** @import { Client } from "./client.js" */
/** @import { Event } from "./types.js" */
import { Failure } from "./client.js";
import { parse } from "./json.js";
import { pause, untilVisible } from "./poll.js";

/** The gateway sends a comment at least every 10 seconds. */
const SILENCE_MS = 30_000;
const RETRY_MS = { first: 250, most: 5_000 };
/** A long replay lets the page draw this often. */
const SLICE_MS = 12;

/**
 * @typedef {object} Follower
 * @property {(events: Event[]) => void} take gets each event once, in order
 * @property {() => void} restart the events so far no longer count, and all come again from the first
 * @property {() => boolean} complete whether the events so far tell that no more will come
 * @property {(failure?: Failure) => void} connection learns of each break, and of each recovery
 */

/**
 * Resolves when the stream has ended or the signal aborts. Rejects if trying again cannot help.
 *
 * @param {Client} client @param {string} id @param {AbortSignal} signal @param {Follower} follower
 */
export async function follow(client, id, signal, follower) {
  let after = 0;
  let retryMs = RETRY_MS.first;
  await untilVisible();
  while (!signal.aborted) {
    const attempt = new AbortController();
    const stop = () => attempt.abort();
    signal.addEventListener("abort", stop, { signal: attempt.signal });
    // A browser has six connections to a host for all its tabs, so a hidden tab gives its own back.
    document.addEventListener("visibilitychange", () => document.hidden && stop(), { signal: attempt.signal });
    let watchdog = setTimeout(stop, SILENCE_MS);
    try {
      const { body, status } = await client.events(id, after, attempt.signal);
      follower.connection();
      if (!body || status === 204) return;
      for await (const { events, failure } of read(body)) {
        clearTimeout(watchdog);
        watchdog = setTimeout(stop, SILENCE_MS);
        if (events.length > 0) {
          after = Number(events[events.length - 1].sequence);
          retryMs = RETRY_MS.first;
          follower.take(events);
        }
        // After a broken handoff, the error only repeats the outcome.
        if (failure && !follower.complete()) throw failure;
      }
      if (follower.complete()) return;
    } catch (error) {
      const failure = Failure.of(error);
      // A store that has failed over may have forgotten the events that were read last.
      if (failure.reason === "EVENTS_NOT_KEPT" && after > 0) {
        after = 0;
        follower.restart();
      } else if (!failure.passing) throw failure;
      if (!signal.aborted && !document.hidden) follower.connection(failure);
    } finally {
      clearTimeout(watchdog);
      stop();
    }
    await pause(retryMs);
    retryMs = Math.min(retryMs * 2, RETRY_MS.most);
  }
}

/** What each read of the stream held. The gateway writes an event as one `data` line. @param {ReadableStream} body */
async function* read(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let busySince = performance.now();
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    /** @type {Event[]} */
    let events = [];
    let failure;
    for (const line of lines) {
      if (!line.startsWith("data:")) continue;
      const message = parse(line.slice("data:".length));
      if (message.error) failure = new Failure(message.error);
      else events.push(message);
      if (events.length % 500 === 0 && performance.now() - busySince > SLICE_MS) {
        yield { events };
        events = [];
        await new Promise((resolve) => setTimeout(resolve));
        busySince = performance.now();
      }
    }
    yield { events, failure };
  }
}
