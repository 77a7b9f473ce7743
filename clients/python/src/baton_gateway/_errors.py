"""Why a call failed. An agent's own verdict, such as failed or rejected, is a result and not an error."""

import json

from .types import Outcome


class BatonError(Exception):
    """Branch on the class or on `reason`. `delegation_id` is set if work had begun."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.delegation_id = ""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class RefusedError(BatonError):
    """The gateway refused the request. `status` is HTTP's, and `retry_after` is in seconds."""

    status: int = 0
    retry_after: float | None = None


class QuestionClosedError(RefusedError):
    """The question has been answered or withdrawn, or has expired. Nothing was sent."""


class HandoffError(BatonError):
    """The agent's verdict could not be had. `outcome.text` is the partial answer."""

    outcome: Outcome


class UnreachableError(BatonError):
    """The gateway did not answer for `retry_for` seconds. Work that had begun may still be running."""


def unreachable(cause: str) -> UnreachableError:
    return UnreachableError("GATEWAY_UNREACHABLE", cause)


def refusal(status: int, body: bytes, retry_after: str = "") -> BatonError:
    """The error in a reply or in an `error` event."""
    try:
        said = json.loads(body)["error"]
        error = (QuestionClosedError if said["reason"] == "QUESTION_CLOSED" else RefusedError)(
            said["reason"], said["message"]
        )
        error.status = said["code"]
        error.delegation_id = said.get("metadata", {}).get("delegation_id", "")
    except (ValueError, LookupError, TypeError):
        if status in (429, 502, 503, 504):
            return unreachable(f"a proxy before the gateway answers with HTTP {status}")
        error = RefusedError("NOT_A_GATEWAY", f"HTTP {status} is no reply of Baton's; check the gateway's HTTP URL")
        error.status = status
    error.retry_after = int(retry_after) if retry_after.isdecimal() else None
    return error
