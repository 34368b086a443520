"""A conversation as a file: Markdown to read, or JSON Lines that `threadkeep replay` takes."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo

from agent.errors import ThreadkeepError
from agent.messages import Message, full_text, text_of
from agent.redaction import hide_known

Said = Sequence[tuple[float, Message]]


def to_file(said: Said, zone: tzinfo, form: str) -> tuple[str, bytes]:
    """The file's suffix and its content."""
    forms: dict[str, tuple[str, Callable[[datetime, Message], str]]] = {
        **dict.fromkeys(["", "md", "markdown"], ("md", _paragraph)),
        **dict.fromkeys(["json", "jsonl"], ("jsonl", _line)),
    }
    if form.lower() not in forms:
        raise ThreadkeepError("The formats are markdown and json.")
    suffix, write = forms[form.lower()]
    text = "".join(write(datetime.fromtimestamp(at, zone), message) for at, message in said)
    return suffix, hide_known(text).encode(errors="replace")


def _paragraph(time: datetime, message: Message) -> str:
    speaker = message.get("speaker") or message["role"]
    return f"**{speaker}**, {time:%Y-%m-%d %H:%M %Z}\n\n{full_text(message)}\n\n"


def _line(time: datetime, message: Message) -> str:
    text = "\n".join(filter(None, [text_of(message), message.get("attached")]))
    calls = {key: value for key, value in message.items() if key in ("tool_calls", "tool_call_id")}
    named = {"name": message["speaker"]} if message.get("speaker") else {}
    line = {
        "role": message["role"],
        **named,
        "content": text,
        **calls,
        "timestamp": time.isoformat(),
    }
    return json.dumps(line, ensure_ascii=False) + "\n"
