"""Commands about the session."""

import asyncio
from datetime import datetime

from gateway.commands.invocation import Call
from gateway.config.values import time_zone
from gateway.store import standing

_LONGEST_TITLE = 100


async def start(_: Call) -> str:
    return (
        "Hello, I'm Threadkeep. Just write to me: this conversation can go on for months, and "
        "nothing in it is thrown away. /help lists the commands."
    )


async def new(call: Call) -> str:
    await call.conversation.start_afresh()
    return "Started a new session. I can still search the earlier ones."


async def stop(call: Call) -> str:
    return "Stopped." if call.stopped else "Nothing was running."


async def title(call: Call) -> str:
    transcript, wanted = call.conversation.transcript, " ".join(call.argument.split())
    if len(wanted) > _LONGEST_TITLE:
        return f"A title can have {_LONGEST_TITLE} characters, and that has {len(wanted)}."
    if wanted:
        await transcript.set_title(wanted)
    if transcript.session.title:
        return f"Title: {transcript.session.title}"
    return "This session has no title. Give it one with /title <text>."


async def timezone(call: Call) -> str:
    conversation = call.conversation
    if call.argument:
        try:
            name = await asyncio.to_thread(time_zone, call.argument[:_LONGEST_TITLE])
        except ValueError as error:
            return f"That {error}."
        await standing.choose(
            conversation.database, conversation.transcript.session, "timezone", name
        )
    zone = await call.services.zone(conversation.id)
    return f"Time zone: {zone}, where it is {datetime.fromtimestamp(call.now, zone):%H:%M}."
