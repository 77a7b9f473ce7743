"""Whether a served A2A task gets dearer as its turns add up."""

import json
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from bench import DURABLE, Bench
from gateway import Gateway
from processes import PATIENCE, Failed
from report import Report, ratios
from rounds import rounds

EARLY, LATE = 10, 100
TASKS, READS = 8, 40
# A follow-up is timed over this many turns on each side of the one named.
AROUND = 4
FOLLOW_UP, BARE, WHOLE = "a follow-up", "GetTask", "GetTask with its history"


@dataclass
class Task:
    """A task whose every turn is a question, so that only its history grows."""

    connection: HTTPConnection
    id: str | None = None
    turn: int = 0

    def call(self, method: str, params: dict[str, Any]) -> Any:
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        self.connection.request(
            "POST", "/a2a/bench", request, {"content-type": "application/json", "a2a-version": "1.0"}
        )
        reply = json.load(self.connection.getresponse())
        if "result" not in reply:
            raise Failed(f"{method} at turn {self.turn} gave {reply}")
        return reply["result"]

    def check(self, task: dict[str, Any], history: int) -> None:
        asked = task["status"].get("message", {}).get("parts")
        if asked != [{"text": f"Question {self.turn}?"}] or len(task.get("history", [])) != history:
            raise Failed(f"at turn {self.turn} the task is {str(task)[:500]}")

    def advance_to(self, turn: int) -> None:
        while self.turn < turn:
            self.turn += 1
            message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": '{"asks":true}'}]}
            message |= {"taskId": self.id} if self.id else {}
            task = self.call("SendMessage", {"message": message, "configuration": {"historyLength": 0}})["task"]
            self.id = task["id"]
            self.check(task, 0)

    def read(self, with_history: bool) -> None:
        for _ in range(READS):
            task = self.call("GetTask", {"id": self.id} | ({} if with_history else {"historyLength": 0}))
            self.check(task, 2 * self.turn - 1 if with_history else 0)


def measure(gateway: Gateway) -> dict[tuple[str, int], float]:
    def cpu(work: Callable[[Task], None]) -> float:
        """Microseconds for each task."""
        before = gateway.process.cpu()
        for task in tasks:
            work(task)
        return (gateway.process.cpu() - before) * 1e6 / TASKS

    def costs_at(turn: int) -> dict[tuple[str, int], float]:
        cpu(lambda task: task.advance_to(turn - AROUND))
        before = cpu(lambda task: task.advance_to(turn))
        bare, whole = cpu(lambda task: task.read(False)), cpu(lambda task: task.read(True))
        follow_up = (before + cpu(lambda task: task.advance_to(turn + AROUND))) / (2 * AROUND)
        return {(FOLLOW_UP, turn): follow_up, (BARE, turn): bare / READS, (WHOLE, turn): whole / READS}

    with closing(HTTPConnection("127.0.0.1", gateway.ports["a2a"], timeout=PATIENCE)) as connection:
        tasks = [Task(connection) for _ in range(TASKS)]
        return costs_at(EARLY) | costs_at(LATE)


def turns(bench: Bench, report: Report) -> None:
    """CPU for an A2A task at turn 10 and at turn 100, with `historyLength` 0 unless it says otherwise"""
    for results in rounds(bench, report, [DURABLE], measure).values():
        for work in (FOLLOW_UP, BARE, WHOLE):
            early, late = ([result[work, turn] for result in results] for turn in (EARLY, LATE))
            report.figure(f"{work}, turn {EARLY}, µs", early)
            report.figure(f"{work}, turn {LATE}, µs", late)
            if work == WHOLE:
                report.figure(f"{work}, {LATE} / {EARLY}", ratios(late, early))
            else:
                report.at_most(f"{work}, {LATE} / {EARLY}", ratios(late, early), 2)
