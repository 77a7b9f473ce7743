// The gateway's messages, as its HTTP API writes them. `proto/baton/v1` describes every field.
// A field that holds its default is left out. Times are RFC 3339, and 64-bit numbers are strings.

export type JsonObject = Record<string, unknown>;

export type State =
  | "STATE_UNSPECIFIED"
  | "STATE_SUBMITTED"
  | "STATE_WORKING"
  | "STATE_COMPLETED"
  | "STATE_FAILED"
  | "STATE_CANCELED"
  | "STATE_INPUT_REQUIRED"
  | "STATE_REJECTED"
  | "STATE_AUTH_REQUIRED";

export type Channel = "CHANNEL_ANSWER" | "CHANNEL_STATUS" | "CHANNEL_THINKING";

/** One of `text`, `raw` (base64), `url` and `data`. */
export interface Part {
  text?: string;
  raw?: string;
  url?: string;
  data?: unknown;
  metadata?: JsonObject;
  filename?: string;
  mediaType?: string;
}

export interface Message {
  messageId?: string;
  contextId?: string;
  taskId?: string;
  role?: "ROLE_USER" | "ROLE_AGENT";
  parts?: Part[];
  metadata?: JsonObject;
  extensions?: string[];
  referenceTaskIds?: string[];
}

export interface Artifact {
  artifactId?: string;
  name?: string;
  description?: string;
  parts?: Part[];
  metadata?: JsonObject;
  extensions?: string[];
}

export interface TaskStatus {
  state?: State;
  message?: Message;
  timestamp?: string;
}

export interface Task {
  id?: string;
  contextId?: string;
  status?: TaskStatus;
  artifacts?: Artifact[];
  history?: Message[];
  metadata?: JsonObject;
}

export interface StatusUpdate {
  taskId?: string;
  contextId?: string;
  status?: TaskStatus;
  metadata?: JsonObject;
  final?: boolean;
}

export interface ArtifactUpdate {
  taskId?: string;
  contextId?: string;
  artifact?: Artifact;
  append?: boolean;
  lastChunk?: boolean;
  metadata?: JsonObject;
}

export interface Text {
  text?: string;
  channel: Channel;
  alreadyShown?: boolean;
  replace?: boolean;
}

export interface ToolCall {
  id: string;
  name?: string;
  arguments?: unknown;
}

export interface ToolResult {
  id: string;
  name?: string;
  result?: unknown;
  isError?: boolean;
}

export interface Activity {
  text?: Text;
  toolCall?: ToolCall;
  toolResult?: ToolResult;
}

export interface Handoff {
  agent: string;
  traceId?: string;
}

export interface Lane {
  id: string;
  parentId?: string;
  name?: string;
  background?: boolean;
  state?: State;
  toolCallId?: string;
  delegationId?: string;
}

export interface Usage {
  inputTokens?: number;
  outputTokens?: number;
}

export interface TotalUsage {
  inputTokens?: string;
  outputTokens?: string;
  delegations?: number;
  cost?: string;
}

export interface Budget {
  tokens?: number;
  cost?: string;
  delegations?: number;
}

export interface InputRequest {
  message?: Message;
  approvals?: ToolCall[];
}

export interface Decision {
  approve?: boolean;
  reason?: string;
  callIds?: string[];
}

export interface Ancestor {
  delegationId: string;
  agent: string;
  caller?: string;
}

export interface Question {
  id: string;
  agent: string;
  question: string;
  inputRequest?: InputRequest;
  ancestors?: Ancestor[];
  state: State;
  caller?: string;
  user?: string;
  createTime?: string;
  expireTime?: string;
  taskId?: string;
  contextId?: string;
  traceId?: string;
}

export interface Resolution {
  time?: string;
  caller?: string;
  user?: string;
  delegationId?: string;
  text?: string;
  decision?: Decision;
}

export interface Outcome {
  state: State;
  text?: string;
  question?: string;
  artifacts?: Artifact[];
  error?: { code?: number; reason: string; message?: string };
  skippedEvents?: number;
  usage?: Usage;
  taskId?: string;
  contextId?: string;
  inputRequest?: InputRequest;
  cost?: string;
}

export interface Event {
  delegationId: string;
  sequence: string;
  previousSequence?: string;
  time: string;
  laneId?: string;
  handoff?: Handoff;
  task?: Task;
  statusUpdate?: StatusUpdate;
  artifactUpdate?: ArtifactUpdate;
  message?: Message;
  lane?: Lane;
  outcome?: Outcome;
  question?: Question;
  activities?: Activity[];
}

export interface Delegation {
  id: string;
  agent: string;
  state: State;
  taskId?: string;
  contextId?: string;
  traceId?: string;
  createTime: string;
  updateTime?: string;
  endTime?: string;
  deadlineTime?: string;
  lanes?: Lane[];
  outcome?: Outcome;
  detached?: boolean;
  parentId?: string;
  request?: JsonObject;
  remoteCancel?: `REMOTE_CANCEL_${"PENDING" | "CONFIRMED" | "FAILED"}`;
  endpoint?: string;
  caller?: string;
  user?: string;
  labels?: Record<string, string>;
  totalUsage?: TotalUsage;
  questionState?: `QUESTION_STATE_${"OPEN" | "ANSWERED" | "WITHDRAWN" | "EXPIRED"}`;
  resolution?: Resolution;
  questionId?: string;
}

/** A delegation that has its outcome. */
export interface Result extends Delegation {
  outcome: Outcome;
  /** The answer. `state` tells whether the agent completed it. */
  text: string;
  /** What the agent asks, if the turn ended by asking. */
  question?: Question;
}
