"""One reader's place in a delegation's events, across connections. It does no I/O."""

from collections.abc import Iterator
from os.path import commonprefix
from typing import NamedTuple

from ._errors import BatonError, HandoffError, RefusedError, refusal, unreachable
from ._retry import Backoff, is_transient
from ._view import BREAK, View
from .types import Event, Result, State

EVENTS_NOT_KEPT = "EVENTS_NOT_KEPT"


class News(NamedTuple):
    event: Event | None
    """None if the reader has had this event already."""
    text: str


class Follower:
    def __init__(self, patience: float) -> None:
        self.id = ""
        self.view = View()
        self.after = 0
        """The last event in the view."""
        self._delivered = 0
        self._repeat = ""
        """Main text that the reader has had, and that the view lacks since it was begun again."""
        self._backoff = Backoff(patience)
        self._line = bytearray()
        self._is_error = False

    def read(self, chunk: bytes) -> Iterator[News]:
        """Takes the next bytes of a connection. The gateway writes each event on one line."""
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            if line.startswith(b":"):
                self._backoff.reset()
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif line.startswith(b"data:"):
                if self._is_error:
                    raise refusal(200, line[5:])
                yield self._take(Event.model_validate_json(line[5:]))
        self._line += rest

    def pause_after(self, error: BatonError | None, *, has_ended: bool = False) -> float | None:
        """A connection is over. Returns the wait before the next, or None if all has been read; else raises."""
        self._line, self._is_error = bytearray(), False
        is_settled = has_ended or all(lane.state != State.WORKING for lane in self.view.lanes.values())
        if self.view.main.outcome and is_settled:
            self.raise_if_broken()
            return None
        error = error or unreachable("the stream ended before the work did")
        error.delegation_id = self.id
        if error.reason == EVENTS_NOT_KEPT and self.after:
            # The journal lost events that this reader has seen. What is left of them is folded again, unseen.
            self._repeat = self.view.main.text + self._repeat
            self.view, self.after = View(), 0
        elif not is_transient(error):
            raise error
        return self._backoff.pause_after(error)

    def raise_if_broken(self) -> None:
        outcome = self.view.main.outcome
        if outcome and outcome.error and outcome.error.code:
            error = HandoffError(outcome.error.reason, outcome.error.message)
            error.delegation_id, error.outcome = self.id, outcome
            raise error

    def turn_after(self, turn: Result) -> str:
        """The id of the next turn, if the stream went on past this one's question."""
        has_gone_on = turn.state.asks and self.view.main.outcome and not self.view.main.outcome.state.asks
        return turn.resolution.delegation_id if has_gone_on and turn.resolution else ""

    def result_of(self, last_turn: Result) -> Result:
        """A wait that was withdrawn has its ending only in the stream."""
        outcome = self.view.main.outcome
        if outcome and last_turn.state.asks:
            last_turn.state, last_turn.outcome = outcome.state, outcome
        return last_turn

    def _take(self, event: Event) -> News:
        previous = event.sequence - 1 if event.previous_sequence is None else event.previous_sequence
        if previous != self.after:
            raise RefusedError(EVENTS_NOT_KEPT, f"event {event.sequence} does not follow event {self.after}")
        self.after = event.sequence
        text = self._unseen(self.view.take(event))
        if event.lane_id and event.outcome:
            event.question = self.view.lanes[event.lane_id].question
        if event.sequence <= self._delivered:
            return News(None, text)
        self._delivered = event.sequence
        self._backoff.reset()
        return News(event, text)

    def _unseen(self, text: str) -> str:
        if not self._repeat:
            return text
        same = len(commonprefix([text, self._repeat[: len(text)]]))
        if same in (len(text), len(self._repeat)):
            self._repeat = self._repeat[same:]
            return text[same:]
        self._repeat = ""
        return BREAK + text.removeprefix(BREAK)
