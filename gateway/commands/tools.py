"""Commands about what the agent may do, and will do later."""

import re

from gateway.commands.invocation import Call
from gateway.store import reminders as stored
from gateway.store import standing
from gateway.tools.shared import NO_SANDBOX


async def terminal(call: Call) -> str:
    conversation, wanted = call.conversation, call.argument.lower()
    if wanted in ("on", "off"):
        await standing.choose(
            conversation.database, conversation.transcript.session, "terminal", wanted
        )
        conversation.release()
    if (await conversation.transcript.choices()).terminal != "on":
        return "The terminal is off in this chat. /terminal on turns it on."
    how = "It runs in a sandbox." if await call.services.shed.sandbox() else NO_SANDBOX
    return f"The terminal is on in this chat. {how}"


async def reminders(call: Call) -> str:
    database, key = call.conversation.database, call.conversation.id
    every, done = await stored.of(database, key), ""
    if call.argument:
        which = re.fullmatch(
            r"(?:cancel|delete|remove) +(all|[0-9 ,]{1,200})", call.argument.lower()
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


async def approve(call: Call) -> str:
    return await call.services.approvals.answer(call.message, call.argument, granted=True)


async def deny(call: Call) -> str:
    return await call.services.approvals.answer(call.message, call.argument, granted=False)
