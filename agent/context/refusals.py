"""Taking a turn that a content filter has refused out of the view.

Left there, it would be sent with every later request, and each would be refused.
"""

from collections.abc import Sequence

from agent.context.context import Context
from agent.context.edits import rewrite_view
from agent.history.repair import repair
from agent.messages import Message, calls_of, is_request, note, rounds, text_of

_LEFT_OUT = "[Messages that a content filter refused are left out here.]"


async def withdraw_turn(context: Context) -> None:
    """Take out all that has come since the model's last answer, and leave a note in its place.

    Notes and summaries stay. The requests and the last round are the likely cause, so they are
    marked, which keeps recall, search and the reading for facts from sending them again.
    """
    messages = context.transcript.messages
    start = _after_last_answer(messages)
    withdrawn = [message for message in messages[start:] if not _stays(message)]
    suspects = [*filter(is_request, withdrawn), *(rounds(withdrawn) or [[]])[-1]]
    await context.transcript.mark_refused({message["id"] for message in suspects})
    kept = repair([*messages[:start], *filter(_stays, messages[start:])])
    await rewrite_view(context, [*kept, note("user", _describe(withdrawn))])


def _after_last_answer(messages: Sequence[Message]) -> int:
    for place in reversed(range(len(messages))):
        message = messages[place]
        is_reply = message["role"] == "assistant" and "origin" not in message
        if message.get("origin") == "summary" or (is_reply and not calls_of(message)):
            return place + 1
    return 0


def _stays(message: Message) -> bool:
    is_note = message.get("origin") == "note" and text_of(message)
    return message["role"] == "system" or bool(is_note)


def _describe(withdrawn: Sequence[Message]) -> str:
    """The note, which names any tools that ran, since their effects remain."""
    tools = dict.fromkeys(call["function"]["name"] for m in withdrawn for call in calls_of(m))
    return f"{_LEFT_OUT} [These tools ran: {', '.join(tools)}.]" if tools else _LEFT_OUT
