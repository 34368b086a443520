"""What the gateway and an adapter expect of each other."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.events import Event
from agent.messages import Json
from gateway.envelopes import Attachment, Button, Chat, Incoming

CONSOLE = "console"  # The name of the terminal's platform.


class TryLater(Exception):
    def __init__(self, reason: object, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Undeliverable(Exception):
    """The platform will never take this: the bot is blocked, say, or the chat is gone."""


class Moved(Undeliverable):
    def __init__(self, new_id: str) -> None:
        super().__init__("the group has a new id")
        self.new_id = new_id


@dataclass(frozen=True)
class Part:
    """One message on a platform: a text, or a file of that name."""

    text: str
    entities: Sequence[Json] = ()
    data: bytes | None = None
    buttons: Sequence[Button] = ()
    key: str = ""  # The same on every try.
    reply_to: str | None = None


@dataclass(frozen=True)
class MenuEntry:
    name: str
    argument: str
    summary: str


class Host(Protocol):
    @property
    def menu(self) -> Sequence[MenuEntry]: ...

    async def receive(self, message: Incoming) -> bool:
        """Once this returns, the message may be acknowledged. False: it will get no answer."""

    async def move(self, old: Chat, new: Chat) -> None:
        """A group has a new id."""

    async def people(self, platform: str) -> list[str]:
        """The ids of those who are known to be allowed."""

    async def cursor(self, name: str) -> str | None:
        """How far an adapter had read, for platforms that keep no queue."""

    async def set_cursor(self, name: str, value: str) -> None: ...

    async def idle(self) -> None:
        """Wait until everything received has been answered."""


class Platform(ABC):
    name: str
    largest_upload = 50_000_000

    @abstractmethod
    async def listen(self, host: Host) -> None:
        """Hand over messages until cancelled. A `ThreadkeepError` means: do not try again."""

    @abstractmethod
    async def send(self, chat_id: str, part: Part) -> str | None:
        """Return the new message's id."""

    async def identify(self) -> str:
        """Check the token, and return the bot's name."""
        return self.name

    def split(self, text: str, markdown: bool) -> list[Part]:
        return [Part(text)]

    def preview_pause(self, chat_id: str) -> float | None:
        """Seconds between two previews of a reply, or None for no previews."""
        return None

    async def draft(self, chat_id: str, part: Part) -> bool:
        """Show a preview that goes away by itself. False if this chat has no such thing."""
        return False

    async def edit(self, chat_id: str, message_id: str, part: Part) -> None:
        raise Undeliverable("nothing can be edited here")

    async def delete(self, chat_id: str, message_id: str) -> None:  # noqa: B027
        """Take back a preview."""

    async def download(self, attachment: Attachment) -> bytes:
        raise Undeliverable("there are no attachments here")

    async def typing(self, chat_id: str) -> None:  # noqa: B027
        """Show for a few seconds that a reply is being written."""

    def show(self, chat_id: str, event: Event) -> None:  # noqa: B027
        """Show every event as it comes, if the platform can."""

    def problem(self) -> str | None:
        """Why messages are not arriving, if they are not."""
        return None

    async def hang_up(self) -> None:  # noqa: B027
        """Listening has been cancelled, and may begin again later."""

    async def close(self) -> None:  # noqa: B027
        """Release the connections."""
