// Requests to the HTTP API. Paths are relative, so the console also works under a proxy's path prefix.

/** @import { Agent, DelegateRequest, Delegation, Gateway, Problem } from "./types.js" */
import { parse } from "./json.js";

const TOKEN_KEY = "baton.token";
const TIMEOUT_MS = 30_000;

/** The API's refusal. With status 0, the gateway did not answer. */
export class Failure extends Error {
  /** @param {Problem} problem */
  constructor({ code = 0, reason = "", message = "The gateway does not answer." }) {
    super(message);
    this.status = code;
    this.reason = reason;
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Failure ? error : new Failure({});
  }

  /** Whether the same request may work later. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export class Client {
  #askForToken;
  /** @type {Promise<void> | undefined} */
  #asking;

  /** @param {(refusal: string | undefined) => Promise<string>} askForToken gets why the last token was refused */
  constructor(askForToken) {
    this.#askForToken = askForToken;
  }

  /** It lasts as long as the tab, and only ever travels in a header. */
  get token() {
    return sessionStorage.getItem(TOKEN_KEY);
  }

  forgetToken() {
    sessionStorage.removeItem(TOKEN_KEY);
  }

  /** @returns {Promise<Gateway>} */
  gateway() {
    return this.#json("v1/gateway");
  }

  async agents() {
    /** @type {Agent[]} */
    const agents = [];
    let pageToken = "";
    do {
      const page = await this.#json(`v1/agents?${query({ pageSize: "500", pageToken })}`);
      agents.push(...(page.agents ?? []));
      pageToken = page.nextPageToken;
    } while (pageToken);
    return agents;
  }

  /**
   * @param {Record<string, string | undefined>} filter
   * @returns {Promise<{delegations?: Delegation[], nextPageToken?: string}>}
   */
  delegations(filter) {
    return this.#json(`v1/delegations?${query(filter)}`);
  }

  /** @param {string} id @returns {Promise<Delegation>} */
  delegation(id) {
    return this.#json(`v1/delegations/${encodeURIComponent(id)}`);
  }

  /** @param {string} agent @param {DelegateRequest} request @returns {Promise<Delegation>} */
  start(agent, request) {
    return this.#json(`v1/agents/${encodeURIComponent(agent)}:start`, request);
  }

  /** @param {string} id @returns {Promise<Delegation>} */
  cancel(id) {
    return this.#json(`v1/delegations/${encodeURIComponent(id)}:cancel`, {});
  }

  /** @param {string} id @param {number} after @param {AbortSignal} signal */
  events(id, after, signal) {
    return this.#fetch(`v1/delegations/${encodeURIComponent(id)}/events?afterSequence=${after}`, () => signal);
  }

  /** @param {string} path @param {object} [body] */
  async #json(path, body) {
    try {
      const response = await this.#fetch(path, () => AbortSignal.timeout(TIMEOUT_MS), body);
      return parse(await response.text());
    } catch (error) {
      throw Failure.of(error);
    }
  }

  /** @param {string} path @param {() => AbortSignal} signal made for each try @param {object} [body] */
  async #fetch(path, signal, body) {
    for (;;) {
      await this.#asking;
      const token = this.token;
      const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
      if (body) headers.set("content-type", "application/json");
      const post = body && { method: "POST", body: JSON.stringify(body) };
      const response = await fetch(path, { headers, signal: signal(), ...post });
      if (response.ok) return response;
      const failure = await refusal(response);
      // A 401 with any other reason is an agent's refusal of the gateway.
      if (failure.reason !== "UNAUTHENTICATED") throw failure;
      if (token === this.token) this.#asking ??= this.#replaceToken(token ? failure.message : undefined);
    }
  }

  /** @param {string | undefined} refusal */
  async #replaceToken(refusal) {
    this.forgetToken();
    sessionStorage.setItem(TOKEN_KEY, await this.#askForToken(refusal));
    this.#asking = undefined;
  }
}

/** A proxy's error page has some other shape. @param {Response} response */
async function refusal(response) {
  const body = await response.json().catch(() => undefined);
  const other = { code: response.status, message: `The reply was HTTP ${response.status}, and not from the gateway.` };
  return new Failure(body?.error?.message ? body.error : other);
}

/** @param {Record<string, string | undefined>} fields */
function query(fields) {
  return new URLSearchParams(Object.entries(fields).flatMap(([name, value]) => (value ? [[name, value]] : [])));
}
