export { Baton, type Options, type Settings } from "./client.js";
export { BatonError, HandoffError, QuestionClosedError, RefusedError, UnreachableError } from "./errors.js";
export type { ServedRequest } from "./parent.js";
export type { Stream } from "./stream.js";
export type * from "./types.js";
export { type LaneView, type ToolUse, View } from "./view.js";
