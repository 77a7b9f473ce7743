// Why a call failed. An agent's own verdict, such as failed or rejected, is a result and not an error.

import type { Outcome } from "./types.js";

/** Branch on the class or on `reason`. */
export class BatonError extends Error {
  override name = "BatonError";
  /** Set if work had begun. */
  delegationId?: string;

  constructor(
    readonly reason: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The gateway refused the request. */
export class RefusedError extends BatonError {
  override name = "RefusedError";
  /** HTTP's. */
  status = 0;
  retryAfterMs?: number;
}

/** The question has been answered or withdrawn, or has expired. Nothing was sent. */
export class QuestionClosedError extends RefusedError {
  override name = "QuestionClosedError";
}

/** The agent's verdict could not be had. `outcome.text` is the partial answer. */
export class HandoffError extends BatonError {
  override name = "HandoffError";

  constructor(readonly outcome: Outcome) {
    super(outcome.error?.reason ?? "INTERNAL", outcome.error?.message ?? "");
  }
}

/** The gateway did not answer for `retryForMs`. Work that had begun may still be running. */
export class UnreachableError extends BatonError {
  override name = "UnreachableError";

  constructor(message: string, options?: ErrorOptions) {
    super("GATEWAY_UNREACHABLE", message, options);
  }
}

interface Said {
  code: number;
  reason?: string;
  message: string;
  metadata?: { delegation_id?: string };
}

/** The error in a reply or in an `error` event. */
export function refusal(status: number, body: string, retryAfter: string | null = null): BatonError {
  const said = errorIn(body);
  if (!said?.reason && [429, 502, 503, 504].includes(status)) {
    return new UnreachableError(`a proxy before the gateway answers with HTTP ${status}`);
  }
  const error = said?.reason
    ? new (said.reason === "QUESTION_CLOSED" ? QuestionClosedError : RefusedError)(said.reason, said.message)
    : new RefusedError("NOT_A_GATEWAY", `HTTP ${status} is no reply of Baton's; check the gateway's HTTP URL`);
  error.status = said?.code ?? status;
  error.delegationId = said?.metadata?.delegation_id;
  error.retryAfterMs = Number(retryAfter) * 1000 || undefined;
  return error;
}

function errorIn(body: string): Said | undefined {
  try {
    return JSON.parse(body).error;
  } catch {
    return undefined;
  }
}
