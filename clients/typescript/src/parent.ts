// Finds the parent token and the trace context in the request that an agent is serving.

const KEY = "baton.parent";
const PASSED_ON = ["traceparent", "tracestate", "baggage"];

type AnyHeaders = Headers | Record<string, string | string[] | undefined>;

/** The A2A SDK's `RequestContext`, a web framework's request, or headers. */
export type ServedRequest =
  | { userMessage: { metadata?: Record<string, unknown> }; context?: { state?: Map<string, unknown> } }
  | { headers: AnyHeaders }
  | AnyHeaders;

export interface Parent {
  token?: string;
  headers: Record<string, string>;
}

export function parentIn(request: ServedRequest): Parent {
  const {
    userMessage,
    context,
    headers: own,
  } = request as {
    userMessage?: { metadata?: Record<string, string> };
    context?: { state?: Map<string, unknown> };
    headers?: AnyHeaders;
  };
  const given = (userMessage ? (context?.state?.get("headers") ?? {}) : (own ?? request)) as AnyHeaders;
  const headers: Record<string, string> = {};
  for (const [name, value] of Symbol.iterator in given ? (given as Headers) : Object.entries(given)) {
    if (value && PASSED_ON.includes(name.toLowerCase())) headers[name.toLowerCase()] = String(value);
  }
  // The token goes in the body as well, since instrumentation may write the baggage header anew.
  const members = (headers.baggage ?? "").split(",").map((member) => member.split(/[=;]/));
  const token = members.find(([name]) => name?.trim() === KEY)?.[1]?.trim();
  // Some bindings give an agent no headers.
  return { token: token ?? userMessage?.metadata?.[KEY], headers };
}
