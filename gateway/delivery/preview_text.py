"""What a preview says. The work is bounded, however long the reply grows."""

from agent.events import Event, Retrying, Said, StepDone, TextDelta, TextWithdrawn, ToolStarted
from agent.redaction import hide_known, without_last_word

MAX_CHARS = 16_000  # Beyond this, only the end of a reply is kept.


class PreviewText:
    """The reply so far, and a line about the tool that is running."""

    def __init__(self) -> None:
        self._text = ""
        self._progress = ""
        self._steps = 0
        self._stale = False  # The text is from a step that has ended.
        self.is_whole = True  # If not, it may begin inside a code block, so it is shown plain.

    def on_event(self, event: Event) -> None:
        match event:
            case TextDelta(text):
                if self._stale:
                    self._clear()
                self._append(text)
                self._progress = ""
            case ToolStarted(name):
                self._steps += 1
                self._progress = f"⚙️ {name}, step {self._steps}"
            case StepDone():
                self._stale = True
            case Retrying() | TextWithdrawn() | Said():
                self._clear()

    def render(self) -> str:
        """The text with secrets masked, and the progress line."""
        complete_words = self._text if self._progress else without_last_word(self._text)
        text = hide_known(complete_words).strip()
        if text:
            text += " …"
        return "\n\n".join(filter(None, [text, self._progress]))

    def _clear(self) -> None:
        self._text = ""
        self._stale = False
        self.is_whole = True

    def _append(self, text: str) -> None:
        self._text += text
        if len(self._text) > MAX_CHARS:
            # Masking comes first, since the cut could fall inside a secret.
            self._text = hide_known(self._text)[-MAX_CHARS // 2 :]
            self.is_whole = False
