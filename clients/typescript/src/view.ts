// Events, folded into what a window shows for each lane.

import type { Channel, Event, Outcome, Question, State, Text, ToolCall, ToolResult } from "./types.js";

export const BREAK = "\n\n";

/** A tool call, and its result once that has come. */
export interface ToolUse {
  call: ToolCall;
  result?: ToolResult;
}

/** One strand of work so far: the agent's own, or a sub-agent's. */
export interface LaneView {
  id: string;
  name: string;
  parentId: string;
  delegationId?: string;
  state: State;
  /** Progress and answer, each shown once. It only grows: a rewritten answer follows after a blank line. */
  text: string;
  /** The answer alone, as it stands. */
  answer: string;
  thinking: string;
  tools: Map<string, ToolUse>;
  /** What the call waits for now, or what a sub-agent's turn ended by asking. */
  question?: Question;
  outcome?: Outcome;
}

function emptyLane(id: string): LaneView {
  return { id, name: "", parentId: "", state: "STATE_WORKING", text: "", answer: "", thinking: "", tools: new Map() };
}

export function asks(state: State): boolean {
  return state === "STATE_INPUT_REQUIRED" || state === "STATE_AUTH_REQUIRED";
}

export function askedIn(outcome: Outcome, id: string, agent: string): Question | undefined {
  const { state, question = "", inputRequest, taskId, contextId } = outcome;
  return asks(state) ? { id, agent, state, question, inputRequest, taskId, contextId } : undefined;
}

/** A delegation so far. */
export class View {
  readonly main = emptyLane("");
  /** The sub-agents by id, in the order that they opened. */
  readonly lanes = new Map<string, LaneView>();
  readonly #lastChannel = new Map<LaneView, Channel>();

  /** Folds the next event in, and returns what that adds to `main.text`. */
  take(event: Event): string {
    if (event.lane) {
      const { id, name = "", parentId = "", state = "STATE_UNSPECIFIED", delegationId } = event.lane;
      Object.assign(this.#lane(id), { name, parentId, state, delegationId });
    }
    const lane = this.#lane(event.laneId);
    let shown = "";
    for (const { text, toolCall, toolResult } of event.activities ?? []) {
      if (text) {
        shown += this.#takeText(lane, text);
      } else if (toolCall) {
        lane.tools.set(toolCall.id, { call: toolCall });
        this.#lastChannel.delete(lane);
      } else if (toolResult) {
        const { id, name } = toolResult;
        lane.tools.set(id, { call: lane.tools.get(id)?.call ?? { id, name }, result: toolResult });
      }
    }
    if (event.handoff) lane.name = event.handoff.agent;
    if (event.outcome) Object.assign(lane, { outcome: event.outcome, state: event.outcome.state });
    if (event.outcome && lane.delegationId) lane.question = askedIn(event.outcome, lane.delegationId, lane.name);
    else if (!event.lane) lane.question = event.question;
    return event.laneId ? "" : shown;
  }

  #takeText(lane: LaneView, { text = "", channel, alreadyShown, replace }: Text): string {
    if (channel === "CHANNEL_THINKING") {
      lane.thinking += text;
      return "";
    }
    if (replace) {
      lane.answer = "";
      this.#lastChannel.delete(lane);
    }
    if (channel === "CHANNEL_ANSWER") lane.answer += text;
    if (!text) return "";
    const continues = this.#lastChannel.get(lane) === channel;
    this.#lastChannel.set(lane, channel);
    if (alreadyShown) return "";
    const shown = continues || !lane.text ? text : BREAK + text;
    lane.text += shown;
    return shown;
  }

  #lane(id?: string): LaneView {
    if (!id) return this.main;
    const lane = this.lanes.get(id) ?? emptyLane(id);
    this.lanes.set(id, lane);
    return lane;
  }
}
