"""Events, folded into what a window shows for each lane."""

from dataclasses import dataclass

from .types import Channel, Event, Outcome, Question, State, Text, ToolCall, ToolResult

BREAK = "\n\n"


@dataclass
class ToolUse:
    """A tool call, and its result once that has come."""

    call: ToolCall
    result: ToolResult | None = None


class LaneView:
    """One strand of work so far: the agent's own, or a sub-agent's."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.name = ""
        self.parent_id = ""
        self.delegation_id = ""
        self.state = State.WORKING
        self.tools: dict[str, ToolUse] = {}
        self.question: Question | None = None
        """What the call waits for now, or what a sub-agent's turn ended by asking."""
        self.outcome: Outcome | None = None
        self._text: list[str] = []
        self._answer: list[str] = []
        self._thinking: list[str] = []
        self._last_channel: Channel | None = None

    @property
    def text(self) -> str:
        """Progress and answer, each shown once. It only grows: a rewritten answer follows after a blank line."""
        return "".join(self._text)

    @property
    def answer(self) -> str:
        """The answer alone, as it stands."""
        return "".join(self._answer)

    @property
    def thinking(self) -> str:
        return "".join(self._thinking)

    def _take(self, event: Event) -> str:
        shown = ""
        for activity in event.activities:
            if activity.text:
                shown += self._take_text(activity.text)
            elif call := activity.tool_call:
                self.tools[call.id] = ToolUse(call)
                self._last_channel = None
            elif result := activity.tool_result:
                self.tools.setdefault(result.id, ToolUse(ToolCall(id=result.id, name=result.name))).result = result
        if event.handoff:
            self.name = event.handoff.agent
        if event.outcome:
            self.outcome, self.state = event.outcome, event.outcome.state
        if event.outcome and self.delegation_id:
            self.question = Question._asked_in(event.outcome, self.delegation_id, self.name)
        elif not event.lane:
            self.question = event.question
        return shown

    def _take_text(self, text: Text) -> str:
        if text.channel == Channel.THINKING:
            self._thinking.append(text.text)
            return ""
        if text.replace:
            self._answer.clear()
            self._last_channel = None
        if text.channel == Channel.ANSWER:
            self._answer.append(text.text)
        if not text.text:
            return ""
        continues, self._last_channel = self._last_channel == text.channel, text.channel
        if text.already_shown:
            return ""
        self._text.append(text.text if continues or not self._text else BREAK + text.text)
        return self._text[-1]


class View:
    """A delegation so far. `lanes` holds the sub-agents by id, in the order that they opened."""

    def __init__(self) -> None:
        self.main = LaneView("")
        self.lanes: dict[str, LaneView] = {}

    def take(self, event: Event) -> str:
        """Folds the next event in, and returns what that adds to `main.text`."""
        if event.lane:
            lane = self._lane(event.lane.id)
            lane.name, lane.parent_id, lane.state = event.lane.name, event.lane.parent_id, event.lane.state
            lane.delegation_id = event.lane.delegation_id
        shown = self._lane(event.lane_id)._take(event)
        return "" if event.lane_id else shown

    def _lane(self, id: str) -> LaneView:
        if id and id not in self.lanes:
            self.lanes[id] = LaneView(id)
        return self.lanes[id] if id else self.main
