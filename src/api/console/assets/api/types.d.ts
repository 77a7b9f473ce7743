// The messages of the HTTP API, as far as the console reads them. A field that holds its default is left out.

export interface Part {
  text?: string;
  raw?: string;
  url?: string;
  data?: unknown;
  metadata?: unknown;
  filename?: string;
  mediaType?: string;
  /** The console's own: the chunks of a file that came after `raw`. */
  chunks?: string[];
}

export interface Artifact {
  artifactId?: string;
  name?: string;
  description?: string;
  parts?: Part[];
  /** The console's own: the part that the latest chunk went to, which a chunk with no name continues. */
  latestPart?: number;
}

export interface Problem {
  code?: number;
  reason?: string;
  message?: string;
}

export interface ToolCall {
  id?: string;
  name?: string;
  arguments?: unknown;
}

export interface Decision {
  approve?: boolean;
  reason?: string;
  callIds?: string[];
}

export interface Question {
  id: string;
  agent: string;
  state?: string;
  question?: string;
  inputRequest?: { approvals?: ToolCall[] };
  ancestors?: { delegationId: string; agent: string; caller?: string }[];
  caller?: string;
  user?: string;
  createTime: string;
  expireTime?: string;
  taskId?: string;
  contextId?: string;
}

/** A 64-bit count is a string. */
export interface TotalUsage {
  inputTokens?: string;
  outputTokens?: string;
  delegations?: number;
  cost?: string;
}

export interface Budget {
  caller: string;
  tokens?: string;
  cost?: string;
  delegations?: number;
  used?: TotalUsage;
  renewTime: string;
}

export interface UsageRow {
  caller?: string;
  user?: string;
  agent?: string;
  day?: string;
  usage?: TotalUsage;
}

export interface UsageReport {
  rows?: UsageRow[];
  total?: TotalUsage;
  budgets?: Budget[];
}

export interface Outcome {
  state?: string;
  text?: string;
  question?: string;
  inputRequest?: Question["inputRequest"];
  artifacts?: Artifact[];
  error?: Problem;
  skippedEvents?: number;
  usage?: { inputTokens?: number; outputTokens?: number };
  taskId?: string;
  contextId?: string;
}

export interface LaneEvent {
  id: string;
  parentId?: string;
  name?: string;
  background?: boolean;
  state?: string;
  toolCallId?: string;
  delegationId?: string;
}

export interface Text {
  text?: string;
  channel?: string;
  alreadyShown?: boolean;
  replace?: boolean;
}

export interface Activity {
  text?: Text;
  toolCall?: ToolCall;
  toolResult?: { id?: string; name?: string; result?: unknown; isError?: boolean };
}

export interface Event {
  delegationId: string;
  sequence: string;
  time: string;
  laneId?: string;
  handoff?: { agent?: string; traceId?: string };
  task?: { status?: { state?: string } };
  statusUpdate?: { status?: { state?: string; message?: { parts?: Part[] } } };
  artifactUpdate?: { artifact?: Artifact; append?: boolean };
  message?: object;
  lane?: LaneEvent;
  outcome?: Outcome;
  question?: Question;
  activities?: Activity[];
}

export interface DelegateRequest {
  text?: string;
  parts?: Part[];
  contextId?: string;
  taskId?: string;
  decision?: Decision;
  [field: string]: unknown;
}

export interface Delegation {
  id: string;
  agent: string;
  state?: string;
  taskId?: string;
  contextId?: string;
  traceId?: string;
  createTime: string;
  endTime?: string;
  lanes?: LaneEvent[];
  outcome?: Outcome;
  parentId?: string;
  request?: DelegateRequest;
  detached?: boolean;
  endpoint?: string;
  caller?: string;
  user?: string;
  labels?: Record<string, string>;
  totalUsage?: TotalUsage;
  questionState?: string;
  resolution?: { caller?: string; user?: string; text?: string; decision?: Decision };
  questionId?: string;
}

export interface DelegationPage {
  delegations?: Delegation[];
  nextPageToken?: string;
}

export interface Endpoint {
  name: string;
  weight?: number;
  health?: string;
  error?: Problem;
  running?: number;
  version?: string;
}

export interface Skill {
  id?: string;
  name?: string;
  description?: string;
  tags?: string[];
  examples?: string[];
}

export interface Agent {
  name: string;
  description?: string;
  displayName?: string;
  version?: string;
  health?: string;
  error?: Problem;
  protocolVersion?: string;
  protocolBinding?: string;
  streaming?: boolean;
  skills?: Skill[];
  endpointUrl?: string;
  card?: unknown;
  authSchemes?: string[];
  warnings?: string[];
  endpoints?: Endpoint[];
}

export interface Gateway {
  version: string;
  grpcAddress: string;
  traceUrl?: string;
  caller?: string;
  user?: string;
  admin?: boolean;
  temporary?: boolean;
}
