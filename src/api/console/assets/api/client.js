// Requests to the HTTP API. Paths are relative, so the console also works under a proxy's path prefix.

/** @import { Agent, Decision, DelegateRequest, Delegation, DelegationPage, Gateway } from "./types.js" */
/** @import { Problem, Question, UsageReport } from "./types.js" */
import { parse } from "./json.js";

const TOKEN_KEY = "baton.token";
const IDENTITY_KEY = "baton.identity";
const TIMEOUT_MS = 30_000;
/** The inbox holds the newest this many questions. */
export const QUESTIONS = 500;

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

  /** @param {(failure?: Failure) => Promise<string>} askForToken gets why the last token did not work */
  constructor(askForToken) {
    this.#askForToken = askForToken;
  }

  /** It lasts as long as the tab, and only ever travels in a header. */
  get token() {
    return sessionStorage.getItem(TOKEN_KEY);
  }

  /** Forgets the token and all else that the tab holds, and begins again. */
  signOut() {
    sessionStorage.clear();
    beginAgain();
  }

  /** @returns {Promise<Gateway>} */
  async gateway() {
    const gateway = await this.#json("v1/gateway");
    await this.#admit(this.token, gateway);
    return gateway;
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

  /** @param {Record<string, string | undefined>} filter @returns {Promise<DelegationPage>} */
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

  async questions() {
    /** @type {Question[]} */
    const questions = [];
    let pageToken = "";
    do {
      const page = await this.#json(`v1/questions?${query({ pageSize: String(QUESTIONS), pageToken })}`);
      questions.push(...(page.questions ?? []));
      pageToken = page.nextPageToken;
    } while (pageToken && questions.length < QUESTIONS);
    return questions.slice(0, QUESTIONS);
  }

  /**
   * @param {string} id @param {{text?: string, decision?: Decision, requestId?: string}} answer
   * @returns {Promise<Delegation>} the turn that carries it
   */
  answer(id, answer) {
    return this.#json(`v1/questions/${encodeURIComponent(id)}:answer`, answer);
  }

  /** @param {string} id @returns {Promise<Delegation>} */
  withdraw(id) {
    return this.#json(`v1/questions/${encodeURIComponent(id)}:withdraw`, {});
  }

  /** @param {string} groupBy @param {Date} since @returns {Promise<UsageReport>} */
  usage(groupBy, since) {
    return this.#json(`v1/usage?${query({ groupBy, since: since.toISOString() })}`);
  }

  /** It may be gone already, as when the reply to an earlier try was lost. @param {string} id */
  async erase(id) {
    try {
      while ((await this.#json(`v1/delegations/${encodeURIComponent(id)}`, undefined, "DELETE")).more);
    } catch (error) {
      if (Failure.of(error).reason !== "UNKNOWN_DELEGATION") throw error;
    }
  }

  /** @param {string} user */
  async eraseUser(user) {
    while ((await this.#json(`v1/users/${encodeURIComponent(user)}:erase`, {})).more);
  }

  /** @param {string} id @param {number} after @param {AbortSignal} signal */
  events(id, after, signal) {
    return this.#fetch(`v1/delegations/${encodeURIComponent(id)}/events?afterSequence=${after}`, () => signal);
  }

  /** @param {string} path @param {object} [body] @param {string} [method] */
  async #json(path, body, method) {
    try {
      const response = await this.#fetch(path, () => AbortSignal.timeout(TIMEOUT_MS), body, method);
      return parse(await response.text());
    } catch (error) {
      throw Failure.of(error);
    }
  }

  /** @param {string} path @param {() => AbortSignal} signal made for each try @param {object} [body] */
  async #fetch(path, signal, body, method = body ? "POST" : "GET") {
    for (;;) {
      while (this.#asking) await this.#asking;
      const token = this.token;
      const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
      if (method !== "GET") headers.set("content-type", "application/json");
      const response = await fetch(path, { method, headers, signal: signal(), body: JSON.stringify(body) });
      if (response.ok) return response;
      const failure = await refusal(response);
      // A 401 with any other reason is an agent's refusal of the gateway.
      if (failure.reason !== "UNAUTHENTICATED") throw failure;
      if (token === this.token) this.#asking ??= this.#replaceToken(token ? failure : undefined);
    }
  }

  /** No request that waits gets the new token before the gateway has said whose it is. @param {Failure} [why] */
  async #replaceToken(why) {
    sessionStorage.removeItem(TOKEN_KEY);
    for (;;) {
      const token = await this.#askForToken(why);
      try {
        const headers = { authorization: `Bearer ${token}` };
        const response = await fetch("v1/gateway", { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
        if (!response.ok) throw await refusal(response);
        await this.#admit(token, await response.json());
        this.#asking = undefined;
        return;
      } catch (error) {
        why = Failure.of(error);
      }
    }
  }

  /**
   * A page serves one caller and user. For any other it begins again, with no draft, and no request goes on.
   *
   * @param {string | null} token @param {Gateway} gateway as that token sees it
   */
  async #admit(token, { caller = "", user = "" }) {
    const identity = JSON.stringify([caller, user]);
    const isOther = (sessionStorage.getItem(IDENTITY_KEY) ?? identity) !== identity;
    if (isOther) sessionStorage.clear();
    sessionStorage.setItem(IDENTITY_KEY, identity);
    if (token) sessionStorage.setItem(TOKEN_KEY, token);
    if (!isOther) return;
    this.#asking = new Promise(() => {});
    beginAgain();
    await this.#asking;
  }
}

/** The address's query holds what the last caller searched for. */
function beginAgain() {
  history.replaceState(null, "", location.pathname + location.hash);
  location.reload();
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

/** `crypto.randomUUID` is missing on a page that was not served over HTTPS or from localhost. */
export function newRequestId() {
  return `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
}
