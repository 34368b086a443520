"""/retry, /undo and /uncompress. They change what the model sees; the messages stay stored."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from agent.context.context import Context
from agent.context.refusals import is_refusal_note
from agent.events import Compacted
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.memory.pins import fit_facts, restate_standing
from agent.messages import Message, is_by_person, is_request, text_of, without
from gateway.commands.invocation import Invocation
from gateway.envelopes import opening
from gateway.store import undoing
from gateway.store.db.database import Database
from gateway.store.effects import Change, Effect
from gateway.store.undoing import Undoing

_NOTHING = "There is no message to go back to since the last compaction or /new."


async def retry(invocation: Invocation, database: Database) -> str:
    # Going back is safe to repeat. Once the new answer has begun, it goes on where it stood.
    if not invocation.turn.item.stored:
        if not (what := await _back_to_request(invocation, database)):
            return _NOTHING
        await invocation.transcript.apply(await _prepare(invocation, what))
    await invocation.turn.answer()
    return ""


async def _back_to_request(invocation: Invocation, database: Database) -> Undoing | None:
    """What has the view end with the last request, which is put back if it was refused."""
    messages = invocation.transcript.messages
    if (place := _last_refusal(messages)) is not None:
        if not (request := await invocation.transcript.read(messages[place]["withdrawn"])):
            return None
        what = await _take_back(invocation, database, place, request["id"] + 1)
        end = len(what.view) - _count_overheard(messages[place:])
        again = without(request, "refused", "recalled")
        return replace(what, view=[*what.view[:end], again, *what.view[end:]])
    if (place := _last_request(messages)) is None:
        return None
    return await _take_back(invocation, database, place + 1, messages[place]["id"] + 1)


async def undo(invocation: Invocation, database: Database) -> str | Effect:
    messages = invocation.transcript.messages
    if (place := _last_refusal(messages)) is not None:
        first_id = messages[place]["withdrawn"] or messages[place]["id"]
        reply = "The refused message is gone. Another /undo takes back the exchange before it."
    elif (place := _last_request(messages)) is not None:
        first_id = messages[place]["id"]
        shown = opening(text_of(messages[place]))
        reply = f"Taken back, with its answer: {shown}\nWhat tools have done is not undone."
    else:
        return _NOTHING
    what = await _take_back(invocation, database, place, first_id)
    afterwards = partial(_compact_again, invocation) if what.compactions else None
    return Effect(reply, [await _prepare(invocation, what)], afterwards)


async def _compact_again(invocation: Invocation) -> None:
    """Replace a summary that has gone with the exchange. If that fails, the trigger still holds."""
    outcome = await (await invocation.conversation.agent()).compact()
    if isinstance(outcome, Compacted):
        await invocation.conversation.after_compaction(outcome)


async def uncompress(invocation: Invocation, database: Database) -> str | Effect:
    agent = await invocation.conversation.agent()
    context = agent.context
    transcript = invocation.transcript
    if agent.scheduler is None:
        return "Codex holds this conversation's thread, and cannot undo a compaction."
    what = await undoing.last_compaction(database, transcript.lineage_id, transcript.messages)
    if what is None:
        return "This session has no compaction to undo."
    what = await _bring_up_to_date(context, what)
    tokens = await context.size_of(what.view)
    if tokens > context.budget.limit:
        return (
            f"Nothing has changed: that would take about {tokens:,} tokens, and "
            f"{context.budget.limit:,} fit. /search finds the originals, or try a larger /model."
        )
    change = await _prepare(invocation, what, tokens)
    agent.scheduler.pause(tokens)
    reply = (
        f"The last compaction is undone, and the context has about {tokens:,} tokens. "
        "I will not compact again until it has grown by a tenth of the window."
    )
    return Effect(reply, [change])


async def _take_back(
    invocation: Invocation, database: Database, place: int, first_id: int
) -> Undoing:
    transcript = invocation.transcript
    what = await undoing.since(
        database, transcript.lineage_id, transcript.messages, place, first_id
    )
    # Cutting off its end leaves a view valid, and its reasoning too.
    return await _bring_up_to_date(await invocation.context(), what) if what.compactions else what


async def _bring_up_to_date(context: Context, what: Undoing) -> Undoing:
    """Make a view from before a compaction valid again, under the rules that hold now."""
    standing = fit_facts(await context.transcript.standing(), context.budget.window)
    view = await asyncio.to_thread(
        lambda: unbind_reasoning(repair(restate_standing(what.view, standing)))
    )
    return replace(what, view=view)


async def _prepare(invocation: Invocation, what: Undoing, tokens: int = 0) -> Change[Any]:
    """The change that takes that back. The context is told first: its state is saved with it."""
    context = await invocation.context()
    tokens = tokens or await context.rough_size_of(what.view)
    change = await invocation.transcript.undo(what)
    context.note_new_view(what.view, tokens)
    context.note_server_thread("")
    return change


def _count_overheard(messages: list[Message]) -> int:
    return sum(message.get("origin") == "overheard" for message in messages)


def _last_request(messages: list[Message]) -> int | None:
    """The place of the last request by a person, if no summary stands after it."""
    for place in reversed(range(len(messages))):
        if messages[place].get("origin") == "summary":
            break
        if is_request(messages[place]) and is_by_person(messages[place]):
            return place
    return None


def _last_refusal(messages: list[Message]) -> int | None:
    """The place of a refused turn's note, if no request or summary has come since."""
    for place in reversed(range(len(messages))):
        if is_refusal_note(messages[place]):
            return place
        if is_request(messages[place]) or messages[place].get("origin") == "summary":
            break
    return None
