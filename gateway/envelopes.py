"""Messages on their way in and out, in terms that every platform shares."""

import re
from dataclasses import dataclass
from typing import Literal

from agent.messages import Json

Button = tuple[str, str]  # A label, and the command that pressing it sends.

CONSOLE = "console"  # The terminal's name as a platform.

_MAX_OPENING = 80
_COMMAND = re.compile(r"\s*/([A-Za-z_]+)(?:\s|\Z)")


@dataclass(frozen=True)
class Chat:
    """A place on a platform where people write: a private chat, a group, a topic or a channel."""

    platform: str
    id: str  # A topic's is its group's, a slash and its own.

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    @property
    def audience(self) -> str:
        """Who reads the chat: one person, or one group with all of its topics."""
        return f"{self.platform}:{self.id.partition('/')[0]}"


@dataclass(frozen=True)
class Attachment:
    """A file, picture or voice note that came with a message. It is fetched when it is read."""

    kind: Literal["photo", "voice", "file", "other"]
    name: str
    place: str = ""  # Whatever the platform needs to fetch it.
    size: int = 0


@dataclass(frozen=True)
class Quote:
    """Somebody else's words that a message replies to or forwards."""

    speaker: str
    text: str


@dataclass(frozen=True)
class Incoming:
    """A message from a platform, as its adapter has translated it."""

    chat: Chat
    key: str  # The same each time the platform delivers this message.
    sender: str
    speaker: str
    text: str
    sent_at: float
    reply_to: str | None = None  # What an answer should hang on: a group's message, say.
    addressed: bool = True  # False for what may be meant for someone else.
    private: bool = True
    username: str = ""
    places: tuple[str, ...] = ()  # The ids of the group, channel and server that it is in.
    roles: tuple[str, ...] = ()  # The ids of the sender's roles there.
    quoted: Quote | None = None
    attachments: tuple[Attachment, ...] = ()
    album: str = ""
    may_continue: bool = False  # So long that the client may have split a paste here.
    scheduled: Literal["reminder", "task"] | None = None  # The agent set it, for this sender.
    stored_as: int = 0  # On a retry: the id under which the transcript has it already.

    @property
    def identity(self) -> str:
        """The sender, named so that no other platform's can be mistaken for them."""
        return f"{self.chat.platform}:{self.sender}"


NOBODY = Incoming(Chat("", ""), "", "", "", "", 0)  # For work that no message has asked for.


@dataclass(frozen=True)
class RawUpdate:
    """Something from a platform that its adapter could not translate or hand over."""

    platform: str
    data: Json  # What the adapter needs to try it again.
    origin: Incoming | None = None  # Its key, chat and sender with no text, if those can be read.


@dataclass(frozen=True)
class InboxItem:
    """A message in the inbox."""

    id: int
    conversation_id: int
    message: Incoming
    attempts: int = 0
    stored: bool = False  # An earlier attempt has put it in the transcript.


@dataclass(frozen=True)
class Post:
    """Something to send: a text, or a file of that name."""

    text: str
    markdown: bool = False
    data: bytes | None = None
    buttons: tuple[Button, ...] = ()
    reply_to: str | None = None
    replaces: str | None = None  # The preview that is to become its first part.
    is_apology: bool = False  # It is about a post that failed. If it fails too, it is dropped.


@dataclass(frozen=True)
class OutboxItem:
    """A post in the outbox."""

    id: int
    key: str
    post: Post | None  # None if its row cannot be read.
    parts_sent: int = 0
    attempts: int = 0  # Those that the end of the process has cut short.
    has_file: bool = False  # Its bytes are not in `post`, and are read only to be sent.


def command_name(text: str) -> str | None:
    """The command that a message is, known or not. `/etc/hosts is odd` is not one."""
    match = _COMMAND.match(text)
    return match[1].lower() if match else None


def opening(text: str) -> str:
    """The first words of a message, by which a notice can name it."""
    words = " ".join(text.split(maxsplit=_MAX_OPENING)[:_MAX_OPENING])
    return words[:_MAX_OPENING] + ("…" if len(words) > _MAX_OPENING else "")
