"""Commands about what the agent may do, and will do later."""

import re

from gateway.commands.invocation import Invocation
from gateway.store import reminders as stored
from gateway.store import standing
from gateway.tools.shared import NO_SANDBOX


async def terminal(invocation: Invocation) -> str:
    conversation, wanted = invocation.conversation, invocation.argument.lower()
    if wanted in ("on", "off"):
        await standing.choose(
            conversation.database, conversation.transcript.session, "terminal", wanted
        )
        conversation.release()
    if (await conversation.transcript.choices()).terminal != "on":
        return "The terminal is off in this chat. /terminal on turns it on."
    how = "It runs in a sandbox." if await invocation.services.shed.sandbox() else NO_SANDBOX
    return f"The terminal is on in this chat. {how}"


async def reminders(invocation: Invocation) -> str:
    database, key = invocation.conversation.database, invocation.conversation.id
    every, done = await stored.of(database, key), ""
    if invocation.argument:
        which = re.fullmatch(
            r"(?:cancel|delete|remove) +(all|[0-9 ,]{1,200})", invocation.argument.lower()
        )
        numbers = map(int, re.findall("[0-9]+", which[1])) if which else []
        ids = [each.id for each in every] if which and which[1] == "all" else list(numbers)
        done = (
            "Cancelled.\n" if await stored.cancel(database, key, ids) else "Nothing matches that.\n"
        )
        every = await stored.of(database, key)
    if not every:
        return f"{done}No reminders are set. Just ask me for one."
    return done + "\n".join([*map(str, every), "/reminders cancel <number> removes one."])


async def approve(invocation: Invocation) -> str:
    return await invocation.services.approvals.answer(
        invocation.message, invocation.argument, granted=True
    )


async def deny(invocation: Invocation) -> str:
    return await invocation.services.approvals.answer(
        invocation.message, invocation.argument, granted=False
    )
