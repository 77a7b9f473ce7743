// A delegation's request as a shell command that sends it again.

/** @import { DelegateRequest, Delegation } from "../api/types.js" */

/**
 * @typedef {object} Target
 * @property {URL} page the console's own address
 * @property {string} grpcAddress as the gateway gives it
 * @property {boolean} needsToken the command then reads it from the environment
 */

/** @param {Delegation} delegation @param {Target} target */
export function curl(delegation, { page, needsToken }) {
  const url = new URL(`v1/agents/${encodeURIComponent(delegation.agent)}:stream`, page);
  const body = `-d ${quoted(repeatable(delegation))}`;
  return lines(`curl -N ${word(url.href)}`, "-H 'content-type: application/json'", ...token(needsToken), body);
}

/** @param {Delegation} delegation @param {Target} target */
export function grpcurl(delegation, { page, grpcAddress, needsToken }) {
  const request = repeatable(delegation);
  // In gRPC, embedded JSON is a string.
  const parts = request.parts?.map((part) => ({ ...part, data: text(part.data), metadata: text(part.metadata) }));
  const embedded = { parts, metadata: text(request.metadata), requestMetadata: text(request.requestMetadata) };
  const address = grpcAddress.replace(/^(0\.0\.0\.0|\[::\])(?=:)/, page.hostname);
  return lines(
    page.protocol === "https:" ? "grpcurl" : "grpcurl -plaintext",
    ...token(needsToken),
    `-d ${quoted({ ...request, ...embedded, agent: delegation.agent })}`,
    `${word(address)} baton.v1.DelegationService/StreamDelegate`,
  );
}

/** An answer cannot be sent again, since its question is closed. @param {Delegation} delegation */
export function isRepeatable({ request, questionId }) {
  return Boolean(request) && !questionId && !request?.taskId;
}

/** The gateway does not keep the bytes of files. @param {Delegation} delegation */
export function lacksFiles({ request }) {
  return Boolean(request?.parts?.some((part) => part.raw !== undefined));
}

/**
 * Without what would join the first delegation or its parent, and without its webhook, whose address is secret.
 *
 * @param {Delegation} delegation @returns {DelegateRequest}
 */
export function repeatable({ request }) {
  const { agent, requestId, parent, detach, webhook, ...rest } = request ?? {};
  return rest;
}

/** @param {boolean} needed */
function token(needed) {
  return needed ? ['-H "authorization: Bearer $BATON_TOKEN"'] : [];
}

/** @param {unknown} value */
function text(value) {
  return value === undefined ? undefined : JSON.stringify(value);
}

/** JSON leaves some control characters as they are, and a terminal would obey them. @param {object} value */
function quoted(value) {
  const spelled = (/** @type {string} */ control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return word(JSON.stringify(value).replace(/[\p{Cc}\p{Bidi_Control}]/gu, spelled));
}

/** @param {string} text */
function word(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** @param {string[]} pieces */
function lines(...pieces) {
  return pieces.join(" \\\n  ");
}
