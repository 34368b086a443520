"""Commands about what the agent may do, and will do later."""

import re

from gateway.commands.invocation import Invocation
from gateway.store import reminders as stored
from gateway.store import standing
from gateway.store.db.database import Database
from gateway.store.effects import Effect, deferred
from gateway.tools.shared import NO_SANDBOX, SharedTools

_CANCEL = re.compile(r"(?:cancel|delete|remove) +(all|[0-9 ,]{1,200})")


async def terminal(invocation: Invocation, database: Database, shared: SharedTools) -> str:
    wanted = invocation.argument.lower()
    if wanted in ("on", "off"):
        await standing.choose(database, invocation.transcript.session, "terminal", wanted)
        invocation.conversation.release()  # The next agent gets other tools.
    if not (await invocation.transcript.choices()).terminal:
        return "The terminal is off in this chat. /terminal on turns it on."
    how = "It runs in a sandbox." if await shared.sandbox() else NO_SANDBOX
    return f"The terminal is on in this chat. {how}"


async def reminders(invocation: Invocation, database: Database) -> str | Effect:
    conversation_id = invocation.conversation.id
    every = await stored.of(database, conversation_id)
    if not invocation.argument:
        return _list(every)
    ids = _to_cancel(invocation.argument, every)
    left = [reminder for reminder in every if reminder.id not in ids]
    if len(left) == len(every):
        return f"Nothing matches that.\n{_list(every)}"
    return Effect(f"Cancelled.\n{_list(left)}", [deferred(stored.cancel, conversation_id, ids)])


def _list(every: list[stored.Reminder]) -> str:
    if not every:
        return "No reminders are set. Just ask me for one."
    return "\n".join([*map(str, every), "/reminders cancel <number> removes one."])


def _to_cancel(argument: str, every: list[stored.Reminder]) -> list[int]:
    which = _CANCEL.fullmatch(argument.lower())
    if not which:
        return []
    if which[1] == "all":
        return [reminder.id for reminder in every]
    return list(map(int, re.findall("[0-9]+", which[1])))
