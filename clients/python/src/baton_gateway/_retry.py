"""Which failures are tried again, and when."""

import logging
import random
import time

from ._errors import BatonError, RefusedError, UnreachableError

log = logging.getLogger("baton_gateway")

# An open circuit is left out: it is there to fail fast.
TRANSIENT = {"SHUTTING_DOWN", "JOURNAL_UNAVAILABLE", "ISSUER_UNAVAILABLE", "OVERLOADED"}
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0


def is_transient(error: BatonError) -> bool:
    return isinstance(error, UnreachableError) or (isinstance(error, RefusedError) and error.reason in TRANSIENT)


class Backoff:
    """Growing pauses, until failures have lasted for `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.reset()

    def reset(self) -> None:
        self._failing_since: float | None = None
        self._pause = FIRST_PAUSE

    def pause_after(self, error: BatonError) -> float:
        """How long to wait. Raises the error if no time is left."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        advised = error.retry_after if isinstance(error, RefusedError) else None
        pause = (advised or 0) + self._pause * random.uniform(0.5, 1)
        if now + pause > self._failing_since + self.patience:
            raise error
        self._pause = min(self._pause * 2, LONGEST_PAUSE)
        log.info("trying again in %.1f s after %s", pause, error)
        return pause
