"""Errors that are meant for a person to read, and the cures that they suggest."""

from collections.abc import Mapping
from enum import Enum


class ThreadkeepError(Exception):
    """An error whose text names the cause and the cure. It is shown without a traceback."""


class Cure(Enum):
    """What a person can do about a problem, as a sentence: `f"{cause} {Cure.LOG_IN}"`.

    The values suit any program. One that has commands for these names them with `reword_cures`.
    """

    CHECK_KEY = "Check the key."
    CHECK_MODEL = "Check the model's name and the server's address."
    CHOOSE_MODEL = "Choose another model."
    NAME_MODEL = "Name the model."
    LOG_IN = "Log in to ChatGPT."
    LOG_IN_AGAIN = "Log in again."
    INSTALL_LOCAL = "Install it, or use a hosted model."
    COMPACT = "Compact the conversation."
    COMPACT_OR_RESTART = "Compact it, or start afresh."
    LEAVE_BEHIND = "If the next one is refused too, start afresh or choose another model."
    SPLIT_TASK = "If the task is large, try it in smaller parts, or with a larger model."

    def __str__(self) -> str:
        return _wording.get(self, self.value)


_wording: dict[Cure, str] = {}


def reword_cures(wording: Mapping[Cure, str]) -> None:
    """Have every error in this process suggest these sentences."""
    _wording.update(wording)
