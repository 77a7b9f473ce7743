"""Finds the parent token and the trace context in the request that an agent is serving."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

KEY = "baton.parent"
PASSED_ON = ("traceparent", "tracestate", "baggage")


@dataclass(frozen=True, repr=False)
class Parent:
    token: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)


def parent_in(request: Any) -> Parent:
    if hasattr(request, "call_context"):
        given = request.call_context.state.get("headers", {}) if request.call_context else {}
    else:
        given = getattr(request, "headers", request)
    if not hasattr(given, "items"):
        raise TypeError(f"within() takes headers, a request, a Turn or a RequestContext, not {type(request).__name__}")
    headers = {name.lower(): value for name, value in given.items() if name.lower() in PASSED_ON}
    # The token goes in the body as well, since instrumentation may write the baggage header anew.
    for member in headers.get("baggage", "").split(","):
        name, _, value = member.partition(";")[0].partition("=")
        if name.strip() == KEY:
            return Parent(value.strip(), headers)
    # Some SDKs and bindings give an agent no headers.
    metadata = getattr(getattr(request, "message", None), "metadata", None) or {}
    return Parent(metadata[KEY] if KEY in metadata else "", headers)  # noqa: SIM401 - a protobuf Struct has no `get`
