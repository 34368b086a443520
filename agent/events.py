"""What an agent reports while it runs a turn, and how a compaction can end."""

from dataclasses import dataclass

from agent.messages import Message


@dataclass(frozen=True)
class TextDelta:
    """The next piece of the reply that is being streamed."""

    text: str


@dataclass(frozen=True)
class TextWithdrawn:
    """The text that has been streamed since the last step is void."""


@dataclass(frozen=True)
class Said:
    """Text for the user from a reply that also calls tools. The reply is stored next."""

    text: str


@dataclass(frozen=True)
class Retrying:
    """The request is about to be sent again. Any text streamed so far is void."""

    reason: str
    delay: float


@dataclass(frozen=True)
class ToolStarted:
    """A tool call has begun."""

    name: str


@dataclass(frozen=True)
class StepDone:
    """Every tool call has its result, so the host may add what people have said meanwhile."""


@dataclass(frozen=True)
class Notice:
    """Something that the user should be told. The model never sees it."""

    text: str


@dataclass(frozen=True)
class Finished:
    """The end of a turn. The host stores `message`, and delivers `text` unless it is empty."""

    message: Message
    text: str


@dataclass(frozen=True)
class Compacted:
    """A compaction that made the view shorter. It is both an outcome and an event."""

    messages: list[Message]
    tokens_before: int
    tokens_after: int
    notices: tuple[str, ...] = ()  # What the user has to be told about it.
    in_place: bool = True  # Set by the store once it has committed.
    by_plugin: bool = False  # Its engine expects the list back as it is.


@dataclass(frozen=True)
class Skipped:
    """A compaction that changed nothing, because there was nothing to gain."""

    reason: str


@dataclass(frozen=True)
class Failed:
    """A compaction that changed nothing, because no summary could be had."""

    reason: str
    retry_at: float  # The earliest time for another try.


Outcome = Compacted | Skipped | Failed
Event = (
    TextDelta
    | TextWithdrawn
    | Said
    | Retrying
    | ToolStarted
    | StepDone
    | Compacted
    | Notice
    | Finished
)


@dataclass(frozen=True)
class EngineResult:
    """An engine's outcome, and how its summary model fared. The back-off depends on both."""

    outcome: Outcome
    summarised: bool = False  # A model wrote a summary.
    failure: Failed | None = None  # No model did, though a digest may have stood in.


def events_for(outcome: Outcome | None) -> list[Event]:
    """What to report about an outcome: a compaction and its notices, or nothing."""
    if not isinstance(outcome, Compacted):
        return []
    return [outcome, *map(Notice, outcome.notices)]
