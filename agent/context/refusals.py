"""Taking a turn out of the view, because a content filter has refused it or it keeps failing.

Left there, it would be sent with every later request, and each would fail too.
"""

from collections.abc import Callable, Sequence
from itertools import filterfalse

from agent.context.context import Context
from agent.context.edits import rewrite_view
from agent.history.repair import repair
from agent.messages import Message, calls_of, is_request, note, rounds, text_of

FILTERED = "[Messages that a content filter refused are left out here.]"
FAILED = "[Messages that could not be answered are left out here.]"
_TOOLS_RAN = "These tools ran:"


async def withdraw_turn(context: Context, why: str = FILTERED) -> list[Message]:
    """Take out all that has come since the last turn ended, leave a note, and return what went.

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
    withdrawn = [message for message in messages[start:] if not _stays(message)]
    left_out: Message = {**note("user", _describe(why, withdrawn)), "withdrawn": request}
    await rewrite_view(context, [*kept, left_out])
    return withdrawn


async def withdraw_overheard(context: Context) -> list[Message]:
    """Take out only the talk that has been overheard since the last turn ended, and return it."""
    messages = context.transcript.messages
    start = _start_of_turn(messages)
    talk = [message for message in messages[start:] if _is_overheard(message)]
    if talk:
        await rewrite_view(
            context, [*messages[:start], *filterfalse(_is_overheard, messages[start:])]
        )
    return talk


def answered_history(messages: Sequence[Message]) -> list[Message]:
    """The view as it would be if all that can be withdrawn were: all since the last answer."""
    start = _after_last(messages[: _start_of_turn(messages)], _is_answer)
    return repair([*messages[:start], *filter(_stays, messages[start:])])


def has_open_turn(messages: Sequence[Message]) -> bool:
    """Whether a request has come since the last turn ended."""
    return _after_last(messages, is_request) > _after_last(messages, _ends_turn)


def tools_that_ran(messages: Sequence[Message]) -> list[str]:
    """The names of the tools that these messages call, or that an earlier note among them lists."""
    names = []
    for message in messages:
        names += [call["function"]["name"] for call in calls_of(message)]
        if is_refusal_note(message):
            listed = text_of(message).partition(_TOOLS_RAN)[2].strip(" .]")
            names += filter(None, listed.split(", "))
    return list(dict.fromkeys(names))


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


def _is_overheard(message: Message) -> bool:
    return message.get("origin") == "overheard"


def _ends_turn(message: Message) -> bool:
    return message["role"] == "assistant" and not calls_of(message) and not _stays(message)


def _is_answer(message: Message) -> bool:
    return _is_summary(message) or (_ends_turn(message) and "origin" not in message)


def _stays(message: Message) -> bool:
    return message["role"] == "system" or "standing" in message


def _describe(why: str, withdrawn: Sequence[Message]) -> str:
    """The note, which names any tools that ran, since their effects remain."""
    tools = tools_that_ran(withdrawn)
    return f"{why} [{_TOOLS_RAN} {', '.join(tools)}.]" if tools else why
