"""Figures with their spread, and verdicts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, then the lowest and the highest."""
    middle = number(median(values))
    return f"{middle} ({number(min(values))} to {number(max(values))})" if len(values) > 1 else middle


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """One for each round, so that a slow spell of the machine bears on both sides.

    A side that failed lacks its later rounds.
    """
    return [mine / other for mine, other in zip(ours, theirs, strict=False)]


@dataclass
class Report:
    """Prints as it goes. A verdict is on the median."""

    missed: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    scenario: str = ""

    def begin(self, scenario: str, summary: str) -> None:
        self.scenario = scenario
        print(f"\n{scenario}: {summary}", flush=True)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A failure is noted, and the run goes on, so that it costs no other figure."""
        try:
            yield
        except Exception as error:
            self.errors.append(f"{self.scenario}: {what}: {type(error).__name__}: {error}")
            print(f"  FAILED {self.errors[-1]}", flush=True)

    def figure(self, label: str, values: Sequence[float], note: str = "") -> None:
        print(f"  {label:<56} {spread(values):<30} {note}".rstrip(), flush=True)

    def at_most(self, label: str, values: Sequence[float], limit: float) -> None:
        self.verdict(label, values, f"at most {number(limit)}", median(values) <= limit)

    def at_least(self, label: str, values: Sequence[float], limit: float) -> None:
        self.verdict(label, values, f"at least {number(limit)}", median(values) >= limit)

    def verdict(self, label: str, values: Sequence[float], target: str, met: bool) -> None:
        self.figure(label, values, f"{target:<16} {'met' if met else 'MISSED'}")
        if not met:
            self.missed.append(f"{self.scenario}: {label}")
