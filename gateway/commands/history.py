"""Commands about what was said earlier."""

from collections.abc import Callable
from datetime import UTC, datetime

from agent.memory.passages import quote
from agent.session.transcript import Query
from agent.tokens import estimate_tokens_rough
from agent.tools.session_search import PARTIAL
from gateway.commands.invocation import Call
from gateway.models.describe import counted
from gateway.store.lineages import Thread, threads

_SEARCH_TOKENS = 450  # About one Discord message.
_SEARCH_PASSAGES = 8
_MOST_LISTED = 20


async def search(call: Call) -> str:
    if not call.argument:
        return "Say what to look for, as in: /search where did we stay in Lisbon?"
    found = await call.conversation.transcript.search(Query(call.argument))
    text = quote(found.passages[:_SEARCH_PASSAGES], _SEARCH_TOKENS, estimate_tokens_rough)
    return (text or "Nothing found. Try other words.") + (PARTIAL if found.partial else "")


async def sessions(call: Call) -> str:
    lines = _lines(call, await _threads(call))
    hidden = len(lines) - _MOST_LISTED
    older = [f"… and {hidden} before these."] if hidden > 0 else []
    return "\n".join(
        [*older, *lines[-_MOST_LISTED:], "/resume <number or title> goes back to one."]
    )


async def resume(call: Call) -> str:
    every = await _threads(call)
    chosen = _matching(call.argument, every)
    if len(chosen) > 1:
        lines = [line for t, line in zip(every, _lines(call, every), strict=True) if t in chosen]
        return "\n".join(
            ["Several sessions match. Give the number of one.", *lines[-_MOST_LISTED:]]
        )
    if not chosen:
        problem = "No session of this chat matches that." if call.argument else "Say which session."
        return f"{problem}\n{await sessions(call)}"
    if chosen[0].session.id == call.conversation.transcript.session.id:
        return "That is the current session."
    await call.conversation.resume(chosen[0].session)
    return f"Back in: {chosen[0].name}"


async def _threads(call: Call) -> list[Thread]:
    return await threads(call.conversation.database, conversation_id=call.conversation.id)


def _matching(argument: str, every: list[Thread]) -> list[Thread]:
    wanted = argument.casefold()
    tests: list[Callable[[int, Thread], bool]] = [
        lambda number, thread: wanted == str(number),
        lambda number, thread: thread.is_called(wanted),
        lambda number, thread: wanted in thread.name.casefold() and not wanted.isdigit(),
    ]
    found = ([t for n, t in enumerate(every, 1) if wanted and test(n, t)] for test in tests)
    return next(filter(None, found), [])


def _lines(call: Call, every: list[Thread]) -> list[str]:
    current = call.conversation.transcript.thread_id
    return [
        f"{number}. {thread.name} – {counted(thread.requests, 'message')}, last on "
        f"{datetime.fromtimestamp(thread.last_at, UTC):%Y-%m-%d}"
        + (" (current)" if thread.session.thread_id == current else "")
        for number, thread in enumerate(every, 1)
    ]
