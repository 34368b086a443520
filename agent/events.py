"""What the agent loop reports while it works."""

from dataclasses import dataclass

from agent.messages import Message


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class Retrying:
    """The request is about to be sent again; any text streamed so far is void."""

    reason: str
    delay: float


@dataclass(frozen=True)
class ToolStarted:
    name: str


@dataclass(frozen=True)
class StepDone:
    """Every call has its result, so the host may add what people have said meanwhile."""


@dataclass(frozen=True)
class Notice:
    """Something that the user should be told. The model never sees it."""

    text: str


@dataclass(frozen=True)
class Finished:
    """The turn's last message. The host stores it, together with its delivery."""

    message: Message
    text: str


@dataclass(frozen=True)
class Compacted:
    messages: list[Message]
    tokens_before: int
    tokens_after: int
    notices: tuple[str, ...] = ()  # What the user has to be told about it.
    in_place: bool = True  # Set by the store once it has committed.
    by_plugin: bool = False  # Its engine expects the list back as it is.


@dataclass(frozen=True)
class Skipped:
    reason: str


@dataclass(frozen=True)
class Failed:
    """No summary could be had, so nothing changed."""

    reason: str
    retry_at: float


Outcome = Compacted | Skipped | Failed

Event = TextDelta | Retrying | ToolStarted | StepDone | Compacted | Notice | Finished
