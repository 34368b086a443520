"""A model's failures since its last reply."""

from collections.abc import Sequence

from agent.messages import Json
from agent.providers.errors import OUTAGES, ErrorKind

_MIN_TRANSIENT_FAILURES = 3


class FailureStreak:
    """Whether a model may be refusing every call.

    Failures alone cannot prove that, as any of them may be caused by one chat's messages. A probe
    can. No error's text is kept, since a server may quote the request.
    """

    def __init__(self) -> None:
        self.is_suspect = False
        self.tools: Sequence[Json] = ()  # Those of the last request that failed.
        self.cause = ""  # Why a probe has failed too. Whoever probes sets it.
        self._transient = 0

    def note_success(self) -> None:
        self.is_suspect = False
        self.cause = ""
        self._transient = 0

    def note_failure(self, kind: ErrorKind, tools: Sequence[Json]) -> None:
        if kind is ErrorKind.TRANSIENT:
            self._transient += 1
            if self._transient < _MIN_TRANSIENT_FAILURES:
                return
        if kind in (*OUTAGES, ErrorKind.REFUSED):
            self.is_suspect = True
            self.tools = tools
