"""Taking a turn that a content filter has refused out of the view.

Left there, it would be sent with every later request, and each would be refused.
"""

from collections.abc import Callable, Sequence

from agent.context.context import Context
from agent.context.edits import rewrite_view
from agent.history.repair import repair
from agent.messages import Message, calls_of, is_request, note, rounds

_LEFT_OUT = "[Messages that a content filter refused are left out here.]"


async def withdraw_turn(context: Context) -> None:
    """Take out all that has come since the last turn ended, and leave a note in its place.

    If that turn was refused too, the cause may be older, so unanswered turns before it go as well.
    The turn's requests and its last round are the likely cause. They are marked, which keeps
    recall, search and the reading for facts from sending them again.
    """
    messages = context.transcript.messages
    start = _start_of_turn(messages)
    turn = [message for message in messages[start:] if not _stays(message)]
    last_round = rounds(turn)[-1] if turn else []
    suspects = [*filter(is_request, turn), *last_round]
    await context.transcript.mark_refused({message["id"] for message in suspects})

    if any(map(is_refusal_note, messages[max(start - 2, 0) : start])):
        start = _after_last(messages[:start], _is_answer)
    kept = repair([*messages[:start], *filter(_stays, messages[start:])])
    request = max((message["id"] for message in turn if is_request(message)), default=0)
    left_out: Message = {**note("user", _describe(messages[start:])), "withdrawn": request}
    await rewrite_view(context, [*kept, left_out])


def is_refusal_note(message: Message) -> bool:
    """Whether this stands in the view in place of a refused turn."""
    return "withdrawn" in message


def _start_of_turn(messages: Sequence[Message]) -> int:
    before_request = messages[: _after_last(messages, is_request)]
    return max(_after_last(before_request, _ends_turn), _after_last(messages, _is_summary))


def _after_last(messages: Sequence[Message], matches: Callable[[Message], bool]) -> int:
    return max((place + 1 for place, each in enumerate(messages) if matches(each)), default=0)


def _is_summary(message: Message) -> bool:
    return message.get("origin") == "summary"


def _ends_turn(message: Message) -> bool:
    return message["role"] == "assistant" and not calls_of(message) and not _stays(message)


def _is_answer(message: Message) -> bool:
    return _is_summary(message) or (_ends_turn(message) and "origin" not in message)


def _stays(message: Message) -> bool:
    return message["role"] == "system" or "standing" in message


def _describe(withdrawn: Sequence[Message]) -> str:
    """The note, which names any tools that ran, since their effects remain."""
    tools = dict.fromkeys(call["function"]["name"] for m in withdrawn for call in calls_of(m))
    return f"{_LEFT_OUT} [These tools ran: {', '.join(tools)}.]" if tools else _LEFT_OUT
