"""Measuring contenders in turn."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from bench import Bench, Contender
from contenders import PLAIN, Setup, running
from gateway import Gateway, Plan
from report import Report

T = TypeVar("T")
WARM_UP: Plan = {"script": {"tokens": 20}, "callers": 4, "calls": 10}


def rounds(
    bench: Bench,
    report: Report,
    contenders: Iterable[Contender],
    measure: Callable[[Gateway], T],
    setup: Setup = PLAIN,
) -> dict[Contender, list[T]]:
    """Each is measured in a new process, once for each round. One that fails is left out of the later rounds."""
    results: dict[Contender, list[T]] = {contender: [] for contender in contenders}
    for done in range(bench.rounds):
        for contender in [it for it in results if len(results[it]) == done]:
            with report.attempt(str(contender)):
                with running(bench, contender, setup) as gateway:
                    gateway.load(WARM_UP)
                    value = measure(gateway)
                results[contender].append(value)
    return {contender: values for contender, values in results.items() if values}
