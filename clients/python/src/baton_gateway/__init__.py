"""Calls agents through a Baton gateway. `baton_gateway.agent` serves one."""

from ._async import AsyncBaton, AsyncStream
from ._calls import Options
from ._errors import BatonError, HandoffError, QuestionClosedError, RefusedError, UnreachableError
from ._sync import Baton, Stream
from ._view import LaneView, ToolUse, View
from .types import Decision, Delegation, Event, Outcome, Part, Question, Result, State

__all__ = [
    "AsyncBaton",
    "AsyncStream",
    "Baton",
    "BatonError",
    "Decision",
    "Delegation",
    "Event",
    "HandoffError",
    "LaneView",
    "Options",
    "Outcome",
    "Part",
    "Question",
    "QuestionClosedError",
    "RefusedError",
    "Result",
    "State",
    "Stream",
    "ToolUse",
    "UnreachableError",
    "View",
]
