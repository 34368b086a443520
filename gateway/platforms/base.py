"""What the gateway and an adapter expect of each other."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent.events import Event
from agent.messages import Json
from gateway.envelopes import Attachment, Button, Chat, Incoming, RawUpdate
from gateway.runtime.retries import GaveUp, Outage, Refusal


class TryLater(Outage):
    """An outage, which is waited out: for `seconds`, if the platform has said how long."""


class Undeliverable(Refusal):
    """A refusal that no retry will change: the bot is blocked, say, or the chat is gone."""


class Moved(Undeliverable):
    """A refusal because the group has a new id, under which the message can be sent."""

    def __init__(self, new_id: str) -> None:
        super().__init__("the group has a new id")
        self.new_id = new_id


@dataclass(frozen=True)
class Part:
    """One message on a platform: a text, or a file of that name."""

    text: str
    entities: Sequence[Json] = ()  # Formatting, on a platform that sends it beside the text.
    data: bytes | None = None
    buttons: Sequence[Button] = ()
    key: str = ""  # The same on every try.
    reply_to: str | None = None


@dataclass(frozen=True)
class MenuEntry:
    """One command, as a platform's command menu shows it."""

    name: str
    argument: str
    summary: str


class Host(Protocol):
    """The gateway, as an adapter sees it."""

    @property
    def menu(self) -> Sequence[MenuEntry]:
        """The commands, for a platform that has a menu of them."""

    async def receive(self, message: Incoming) -> bool:
        """Take in a message. Once this returns, it may be acknowledged.

        Returns False if the sender is not let in.
        """

    async def receive_all(self, messages: Sequence[Incoming]) -> None:
        """`receive` each in order, with fewer writes. After a failure, some may be stored."""

    async def set_aside(self, update: RawUpdate, cause: GaveUp) -> None:
        """Keep an update that could not be taken in, and tell its sender. Then acknowledge it."""

    async def move(self, old: Chat, new: Chat) -> None:
        """Carry a group's conversation over to its new id."""

    async def people(self, platform: str) -> list[str]:
        """The ids of those who are known to be allowed."""

    async def cursor(self, name: str) -> str | None:
        """Read a stored value, such as how far an adapter has read on a platform with no queue."""

    async def set_cursor(self, name: str, value: str) -> None:
        """Store a value under a name, which should begin with the platform's."""

    async def idle(self) -> None:
        """Wait until everything received has been answered."""


class Platform(ABC):
    """The base of every adapter, which translates between one chat service and the gateway.

    An adapter is built from its section of the settings, and needs only `listen` and `send`. See
    docs/adding-a-platform.md.
    """

    name: str  # The same as in its row of `PLATFORMS`.
    largest_upload = 50_000_000  # In bytes.

    @abstractmethod
    async def listen(self, host: Host) -> None:
        """Hand over messages until cancelled. A `ThreadkeepError` means: do not try again."""

    @abstractmethod
    async def send(self, chat_id: str, part: Part) -> str | None:
        """Send one part, and return the new message's id.

        A failure is raised as `TryLater` or `Undeliverable`.
        """

    async def replay(self, update: Json, host: Host) -> None:
        """Hand over again the `data` of an update that this adapter has set aside.

        It is called beside `listen`, which may not have connected yet. A failure is raised, and
        nothing is set aside anew.
        """
        raise Refusal("this platform cannot take in an update again")

    async def identify(self) -> str:
        """Check the token, and return the bot's name."""
        return self.name

    def split(self, text: str, markdown: bool) -> list[Part]:
        """Cut a text into parts that the platform accepts, formatted if it is Markdown."""
        return [Part(text)]

    def preview_pause(self, chat_id: str) -> float | None:
        """Seconds without a message before a preview, or None for no previews.

        The chat's rate limit should allow two messages in that time. Topics share their group's.
        """
        return None

    async def show_ephemeral(self, chat_id: str, part: Part) -> bool:
        """Show a preview that goes away by itself. False if this chat has no such thing."""
        return False

    async def edit(self, chat_id: str, message_id: str, part: Part) -> None:
        """Replace a message's text: a preview's, with a later preview or with the answer."""
        raise Undeliverable("nothing can be edited here")

    async def delete(self, chat_id: str, message_id: str) -> None:  # noqa: B027
        """Take back a preview."""

    async def download(self, attachment: Attachment) -> bytes:
        """Fetch an attachment of an incoming message."""
        raise Undeliverable("there are no attachments here")

    async def typing(self, chat_id: str) -> None:  # noqa: B027
        """Show for a few seconds that a reply is being written."""

    def show(self, chat_id: str, event: Event) -> None:  # noqa: B027
        """Show every event as it comes, if the platform can."""

    def problem(self) -> str | None:
        """Why messages are not arriving, if they are not."""
        return None

    async def disconnect(self) -> None:  # noqa: B027
        """Drop the connection, after listening has been cancelled. It may begin again later."""

    async def close(self) -> None:  # noqa: B027
        """Release the connections."""
