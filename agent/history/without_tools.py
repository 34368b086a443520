"""A history as it is sent to a model that takes no tools."""

from collections.abc import Sequence

from agent.messages import Message, calls_of, edit, full_text, text_of, without

_NO_TOOLS = (
    "You have no tools in this chat. You cannot search it, open files or pages, or set reminders, "
    "so never say that you have."
)


def without_tools(messages: Sequence[Message]) -> list[Message]:
    """The messages with calls and results as plain text, and a system prompt that says why."""
    return list(map(_as_text, messages))


def _as_text(message: Message) -> Message:
    if message["role"] == "system":
        return edit(message, content=f"{text_of(message)}\n\n{_NO_TOOLS}")
    if message["role"] == "tool":
        return {"role": "user", "content": f"[A tool's result]\n{text_of(message)}"}
    if calls_of(message):
        text = f"[I used a tool]\n{full_text(message)}"
        return edit(without(message, "tool_calls", "provider_data"), content=text)
    return message
