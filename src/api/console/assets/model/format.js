// Values as words.

/** @import { Agent, DelegateRequest, Delegation, Gateway } from "../api/types.js" */

/** `STATE_INPUT_REQUIRED` gives `input-required`. @param {string} [state] */
export function slug(state = "STATE_UNSPECIFIED") {
  return state
    .replace(/^[A-Z]+_/, "")
    .toLowerCase()
    .replaceAll("_", "-");
}

/** `STATE_INPUT_REQUIRED` gives `Input required`. @param {string} [state] */
export function label(state) {
  const words = slug(state).replace("unspecified", "unknown").replaceAll("-", " ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const whole = Math.max(0, Math.round(milliseconds));
  if (whole < 1000) return `${whole} ms`;
  if (whole < 59_950) return `${(whole / 1000).toFixed(whole < 10_000 ? 2 : 1)} s`;
  const seconds = Math.round(whole / 1000);
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m ${seconds % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** The time of day, with the date unless it is today. @param {string} time */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? CLOCK.format(date) : `${DAY.format(date)} ${CLOCK.format(date)}`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {string} text @param {number} most */
export function clip(text, most) {
  return text.length > most ? `${text.slice(0, most).toWellFormed()}…` : text;
}

/** Characters that show as nothing, or that reorder their neighbours. */
const UNSEEN = /[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Zl}\p{Zp}\x7f-\x9f]/gu;

/** Text that must not pass for other text, with a JSON escape for each character that is not seen. @param {string} text */
export function revealed(text) {
  const escaped = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(UNSEEN, (character) => character.split("").map(escaped).join(""));
}

/** A tool's arguments or result, on one short line. @param {unknown} value */
export function glimpse(value) {
  if (value === undefined) return "";
  const json = JSON.stringify(value);
  if (!json.startsWith("{")) return clip(typeof value === "string" ? value : json, 200);
  const fields = Object.entries(/** @type {object} */ (value)).slice(0, 8);
  return clip(fields.map(([name, field]) => `${name}: ${JSON.stringify(field)}`).join(", "), 200);
}

/** @param {Agent} agent */
export function dialect({ protocolVersion, protocolBinding = "" }) {
  const binding = { JSONRPC: "JSON-RPC", "HTTP+JSON": "REST", GRPC: "gRPC", INTERNAL: "Internal" }[protocolBinding];
  return [protocolVersion && `A2A ${protocolVersion}`, binding ?? protocolBinding].filter(Boolean).join(" · ");
}

/** What was asked, with a word for each part that is not text. @param {DelegateRequest} [request] */
export function asked({ text, parts = [], decision } = {}) {
  const words = parts.map((part) => part.text ?? (glimpse(part.data) || `[${part.filename ?? part.url ?? "file"}]`));
  const verdict = decision && (decision.approve ? "Approved" : "Denied");
  return [verdict, decision?.reason, text, ...words].filter(Boolean).join("\n");
}

/** Small amounts keep their digits. The gateway names no currency. @param {string | number} [amount] */
export function money(amount) {
  if (amount === undefined) return "";
  const isSmall = Number(amount) > 0 && Number(amount) < 0.1;
  const digits = isSmall ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return Number(amount).toLocaleString("en", digits);
}

/** Whose it is: `shop · ann`. @param {{caller?: string, user?: string}} owned */
export function owner({ caller, user }) {
  return revealed([caller, user].filter(Boolean).join(" · "));
}

/** Whether work is that of whoever is signed in. @param {Gateway} gateway @param {{caller?: string, user?: string}} work */
export function owns(gateway, { caller, user }) {
  return gateway.caller === caller && (!gateway.user || gateway.user === user);
}

/** Whether an agent in this state waits for a person. @param {string} [state] */
export function asks(state = "") {
  return state.endsWith("_REQUIRED");
}

/** A delegation's state, or what became of its question once that is closed. @param {Delegation} delegation */
export function standing({ state, questionState = "" }) {
  const [, closed] = /^QUESTION_(STATE_(?:ANSWERED|WITHDRAWN|EXPIRED))$/.exec(questionState) ?? [];
  return asks(state) && closed ? closed : state;
}
