"""The gateway's messages. `proto/baton/v1` describes every field."""

from base64 import b64decode, b64encode
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from pydantic import AliasGenerator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer
from pydantic.alias_generators import to_camel

_Bytes = Annotated[
    bytes,
    BeforeValidator(lambda value: b64decode(value) if isinstance(value, str) else value),
    PlainSerializer(lambda value: b64encode(value).decode(), when_used="json"),
]


class _Enum(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> "_Enum":
        """A value from a later gateway reads as unspecified."""
        return cls["UNSPECIFIED"]


class _Model(BaseModel):
    # Replies are in camel case. The gateway takes requests in snake case too.
    model_config = ConfigDict(alias_generator=AliasGenerator(validation_alias=to_camel), populate_by_name=True)


class State(_Enum):
    UNSPECIFIED = "STATE_UNSPECIFIED"
    SUBMITTED = "STATE_SUBMITTED"
    WORKING = "STATE_WORKING"
    COMPLETED = "STATE_COMPLETED"
    FAILED = "STATE_FAILED"
    CANCELED = "STATE_CANCELED"
    INPUT_REQUIRED = "STATE_INPUT_REQUIRED"
    REJECTED = "STATE_REJECTED"
    AUTH_REQUIRED = "STATE_AUTH_REQUIRED"

    @property
    def asks(self) -> bool:
        return self in (State.INPUT_REQUIRED, State.AUTH_REQUIRED)


class Role(_Enum):
    UNSPECIFIED = "ROLE_UNSPECIFIED"
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


class Channel(_Enum):
    UNSPECIFIED = "CHANNEL_UNSPECIFIED"
    ANSWER = "CHANNEL_ANSWER"
    STATUS = "CHANNEL_STATUS"
    THINKING = "CHANNEL_THINKING"


class QuestionState(_Enum):
    UNSPECIFIED = "QUESTION_STATE_UNSPECIFIED"
    OPEN = "QUESTION_STATE_OPEN"
    ANSWERED = "QUESTION_STATE_ANSWERED"
    WITHDRAWN = "QUESTION_STATE_WITHDRAWN"
    EXPIRED = "QUESTION_STATE_EXPIRED"


class RemoteCancel(_Enum):
    UNSPECIFIED = "REMOTE_CANCEL_UNSPECIFIED"
    PENDING = "REMOTE_CANCEL_PENDING"
    CONFIRMED = "REMOTE_CANCEL_CONFIRMED"
    FAILED = "REMOTE_CANCEL_FAILED"


class Part(_Model):
    """One of `text`, `raw`, `url` and `data`."""

    text: str | None = None
    raw: _Bytes | None = None
    url: str | None = None
    data: Any = None
    metadata: dict[str, Any] | None = None
    filename: str = ""
    media_type: str = ""


class Message(_Model):
    message_id: str = ""
    context_id: str = ""
    task_id: str = ""
    role: Role = Role.UNSPECIFIED
    parts: list[Part] = []
    metadata: dict[str, Any] | None = None
    extensions: list[str] = []
    reference_task_ids: list[str] = []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.text is not None)


class Artifact(_Model):
    artifact_id: str = ""
    name: str = ""
    description: str = ""
    parts: list[Part] = []
    metadata: dict[str, Any] | None = None
    extensions: list[str] = []


class TaskStatus(_Model):
    state: State = State.UNSPECIFIED
    message: Message | None = None
    timestamp: datetime | None = None


class Task(_Model):
    id: str = ""
    context_id: str = ""
    status: TaskStatus = TaskStatus()
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: dict[str, Any] | None = None


class StatusUpdate(_Model):
    task_id: str = ""
    context_id: str = ""
    status: TaskStatus = TaskStatus()
    metadata: dict[str, Any] | None = None
    final: bool = False


class ArtifactUpdate(_Model):
    task_id: str = ""
    context_id: str = ""
    artifact: Artifact = Artifact()
    append: bool = False
    last_chunk: bool = False
    metadata: dict[str, Any] | None = None


class Text(_Model):
    text: str = ""
    channel: Channel = Channel.UNSPECIFIED
    already_shown: bool = False
    replace: bool = False


class ToolCall(_Model):
    id: str = ""
    name: str = ""
    arguments: Any = None


class ToolResult(_Model):
    id: str = ""
    name: str = ""
    result: Any = None
    is_error: bool = False


class Activity(_Model):
    text: Text | None = None
    tool_call: ToolCall | None = None
    tool_result: ToolResult | None = None


class Handoff(_Model):
    agent: str = ""
    trace_id: str = ""


class Lane(_Model):
    id: str = ""
    parent_id: str = ""
    name: str = ""
    background: bool = False
    state: State = State.UNSPECIFIED
    tool_call_id: str = ""
    delegation_id: str = ""


class Error(_Model):
    code: int = 0
    reason: str = ""
    message: str = ""


class Usage(_Model):
    input_tokens: int = 0
    output_tokens: int = 0


class TotalUsage(_Model):
    input_tokens: int = 0
    output_tokens: int = 0
    delegations: int = 0
    cost: str = ""


class Budget(_Model):
    tokens: int = 0
    cost: str = ""
    delegations: int = 0


class Webhook(_Model):
    url: str = ""


class InputRequest(_Model):
    message: Message | None = None
    approvals: list[ToolCall] = []


class Decision(_Model):
    approve: bool = False
    reason: str = ""
    call_ids: list[str] = []


class Ancestor(_Model):
    delegation_id: str = ""
    agent: str = ""
    caller: str = ""


class Question(_Model):
    id: str = ""
    agent: str = ""
    question: str = ""
    input_request: InputRequest = InputRequest()
    ancestors: list[Ancestor] = []
    state: State = State.UNSPECIFIED
    caller: str = ""
    user: str = ""
    create_time: datetime | None = None
    expire_time: datetime | None = None
    task_id: str = ""
    context_id: str = ""
    trace_id: str = ""

    @property
    def approvals(self) -> list[ToolCall]:
        """The tool calls that wait for a yes. Empty if the question wants words."""
        return self.input_request.approvals

    @classmethod
    def _asked_in(cls, outcome: "Outcome", id: str, agent: str) -> "Question | None":
        if not outcome.state.asks:
            return None
        shared = outcome.model_dump(include={"state", "question", "task_id", "context_id"})
        return cls(id=id, agent=agent, input_request=outcome.input_request or InputRequest(), **shared)


class Resolution(_Model):
    time: datetime | None = None
    caller: str = ""
    user: str = ""
    delegation_id: str = ""
    text: str = ""
    decision: Decision | None = None


class Outcome(_Model):
    state: State = State.UNSPECIFIED
    text: str = ""
    question: str = ""
    artifacts: list[Artifact] = []
    error: Error | None = None
    skipped_events: int = 0
    usage: Usage | None = None
    task_id: str = ""
    context_id: str = ""
    input_request: InputRequest | None = None
    cost: str = ""


class Event(_Model):
    delegation_id: str = ""
    sequence: int = 0
    previous_sequence: int | None = None
    time: datetime | None = None
    lane_id: str = ""
    handoff: Handoff | None = None
    task: Task | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None
    message: Message | None = None
    lane: Lane | None = None
    outcome: Outcome | None = None
    question: Question | None = None
    activities: list[Activity] = []


class Delegation(_Model):
    id: str
    agent: str = ""
    state: State = State.UNSPECIFIED
    task_id: str = ""
    context_id: str = ""
    trace_id: str = ""
    create_time: datetime | None = None
    update_time: datetime | None = None
    end_time: datetime | None = None
    deadline_time: datetime | None = None
    lanes: list[Lane] = []
    outcome: Outcome | None = None
    detached: bool = False
    parent_id: str = ""
    request: dict[str, Any] = {}
    remote_cancel: RemoteCancel = RemoteCancel.UNSPECIFIED
    endpoint: str = ""
    caller: str = ""
    user: str = ""
    labels: dict[str, str] = {}
    total_usage: TotalUsage = TotalUsage()
    question_state: QuestionState = QuestionState.UNSPECIFIED
    resolution: Resolution | None = None
    question_id: str = ""


class Result(Delegation):
    """A delegation that has its outcome."""

    outcome: Outcome

    @property
    def text(self) -> str:
        """The answer. `state` tells whether the agent completed it."""
        return self.outcome.text

    @property
    def question(self) -> Question | None:
        """What the agent asks, if the turn ended by asking."""
        return Question._asked_in(self.outcome, self.id, self.agent)


class ListQuestionsResponse(_Model):
    questions: list[Question] = []
    next_page_token: str = ""
