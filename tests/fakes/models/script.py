"""What a test tells the fake model to do, and what it learns about each request."""

import base64
import io
import json
import re
from dataclasses import dataclass, field

from PIL import Image

SUMMARY = """## Goal
-
## Constraints & Preferences
-
## Progress
### Done
### In Progress
### Blocked
## Key Decisions
## Relevant Files
## Next Steps
## Critical Context"""

_TOKEN = re.compile(r" ?[A-Za-z]{1,7}|\d{1,3}|\s{1,8}| ?[!-/:-@\[-`{-~]{1,2}|.", re.DOTALL)


def count_tokens(text):
    """A tokenizer of its own, so that the fake does not agree with our estimate by design."""
    return len(_TOKEN.findall(text))


@dataclass
class Say:
    """A step of a script: a reply, and any way in which its stream goes wrong."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments as a dict or as raw text)
    cut_off: bool = False  # Ends at the output limit.
    drop_after: int | None = None  # Events sent before the connection is cut.
    error_event: dict | None = None  # Sent in place of the last event.
    prompt_tokens: int | None = None
    thinking: str | None = None
    before_the_end: object = None  # Awaited once the text has been streamed.
    refuses: bool = False  # Ends as a content filter ends a reply.
    habits: tuple = ()  # Ways to bend the events, from `habits`.
    framing: object = None  # A way to bend their bytes, from `habits.FRAMINGS`.
    cut_at: float | None = None  # The share of the bytes after which the body ends, cleanly.

    def raw_calls(self):
        return [(name, a if isinstance(a, str) else json.dumps(a)) for name, a in self.calls]


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


@dataclass
class Fail(Exception):
    """A step of a script: an HTTP error in place of a reply."""

    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


class Invalid(Exception):
    """The request breaks the protocol."""


def require(condition, complaint):
    if not condition:
        raise Invalid(complaint)


@dataclass
class Block:
    """One piece of a prompt, in the same terms whichever protocol carried it."""

    role: str  # tools, system, user, assistant, call or result
    text: str
    marker: dict | None = None
    image: bytes | None = None


def image_block(data):
    picture = base64.b64decode(data.rpartition(",")[2])
    require(len(picture) <= 5_000_000, "image exceeds 5 MB maximum")
    require(
        max(Image.open(io.BytesIO(picture)).size) <= 2_000, "image dimensions exceed 2000 pixels"
    )
    return Block("image", "(picture) " * 400, image=picture)


@dataclass
class Seen:
    """A request, in the same terms whichever protocol carried it."""

    protocol: str
    body: dict
    headers: dict
    blocks: list
    max_tokens: int
    tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    port: int = 0  # The caller's.

    @property
    def text(self):
        return "\n".join(block.text for block in self.blocks)

    @property
    def last(self):
        return self.blocks[-1]

    @property
    def is_summary(self):
        return self.last.role == "user" and "Reply with the notes alone" in self.last.text

    @property
    def is_for_facts(self):
        return self.last.role == "user" and self.last.text.endswith("List the facts.")

    @property
    def images(self):
        return [block.image for block in self.blocks if block.image]

    @property
    def prefix(self):
        return [(block.role, block.text) for block in self.blocks]


def pieces(text, count=3):
    step = max(-(-len(text) // count), 1)
    return [text[i : i + step] for i in range(0, len(text), step)]
