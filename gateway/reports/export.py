"""A conversation as a file: Markdown to read, or JSON Lines that `threadkeep replay` takes."""

import json
from collections.abc import Sequence
from datetime import datetime, tzinfo

from agent.errors import ThreadkeepError
from agent.messages import Message, full_text, text_of
from agent.redaction import hide_known

TimedMessages = Sequence[tuple[float, Message]]


def to_file(messages: TimedMessages, zone: tzinfo, form: str) -> tuple[str, bytes]:
    """Write the messages in the format that `form` names. Return the file's suffix and content."""
    if form.lower() in ("", "md", "markdown"):
        suffix = "md"
        write = _format_markdown
    elif form.lower() in ("json", "jsonl"):
        suffix = "jsonl"
        write = _format_json_line
    else:
        raise ThreadkeepError("The formats are markdown and json.")
    text = "".join(write(datetime.fromtimestamp(at, zone), message) for at, message in messages)
    return suffix, hide_known(text).encode(errors="replace")


def _format_markdown(time: datetime, message: Message) -> str:
    speaker = message.get("speaker") or message["role"]
    return f"**{speaker}**, {time:%Y-%m-%d %H:%M %Z}\n\n{full_text(message)}\n\n"


def _format_json_line(time: datetime, message: Message) -> str:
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
