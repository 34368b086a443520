"""Whether a model refuses every call, or only one chat's."""

from agent.providers.errors import OUTAGES, ErrorKind, ProviderError

_MIN_TRANSIENT_FAILURES = 3
_DIFFERENT_CAUSES = "Several chats' requests were refused. Each chat has been told why."


class FailureStreak:
    """What a model's failures since its last reply say about the model.

    - A refused key, account, name or certificate counts at once.
    - A failure that may pass counts after a few tries.
    - A refused request counts once a second chat has met one, as the first may be its own fault.
    """

    def __init__(self) -> None:
        self.cause = ""  # Why every call fails. It is empty unless they seem to.
        self._transient = 0
        self._first_refusal: tuple[str, str] | None = None  # Its session and its text.

    def note_success(self) -> None:
        self.cause = ""
        self._transient = 0
        self._first_refusal = None

    def note_failure(self, error: ProviderError, session: str) -> None:
        if error.kind is ErrorKind.TRANSIENT:
            self._transient += 1
            if self._transient >= _MIN_TRANSIENT_FAILURES:
                self.cause = str(error)
        elif error.kind in (ErrorKind.REFUSED, ErrorKind.RUNAWAY):
            self._note_refusal(str(error), session)
        elif error.kind in OUTAGES:
            self.cause = str(error)

    def _note_refusal(self, text: str, session: str) -> None:
        """A refusal may quote its chat, so its text is given only if two chats got the same."""
        if not session:  # Nothing says which chat such a call, as for a summary, was made for.
            return
        first_session, first_text = self._first_refusal = self._first_refusal or (session, text)
        if session != first_session:
            self.cause = text if text == first_text else _DIFFERENT_CAUSES
