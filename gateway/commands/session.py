"""Commands about the session."""

import asyncio
from datetime import datetime

from agent.clock import Clock
from gateway.commands.invocation import Invocation
from gateway.config.values import time_zone
from gateway.store import standing
from gateway.store.db.database import Database
from gateway.store.effects import Effect

_MAX_TITLE = 100


async def start(_: Invocation) -> str:
    return (
        "Hello, I'm Threadkeep. Just write to me: this conversation can go on for months, and "
        "nothing in it is thrown away. /help lists the commands."
    )


async def new(invocation: Invocation) -> Effect:
    switch = await invocation.conversation.start_afresh()
    return Effect("Started a new session. I can still search the earlier ones.", [switch])


async def stop(invocation: Invocation) -> str:
    return "Stopped." if invocation.stopped else "Nothing was running."


async def title(invocation: Invocation) -> str:
    transcript = invocation.transcript
    wanted = " ".join(invocation.argument.split())
    if len(wanted) > _MAX_TITLE:
        return f"A title can have {_MAX_TITLE} characters, and that has {len(wanted)}."
    if wanted:
        await transcript.set_title(wanted)
    if transcript.session.title:
        return f"Title: {transcript.session.title}"
    return "This session has no title. Give it one with /title <text>."


async def timezone(invocation: Invocation, database: Database, clock: Clock) -> str:
    if invocation.argument:
        try:
            name = await asyncio.to_thread(time_zone, invocation.argument[:_MAX_TITLE])
        except ValueError as error:
            return f"That {error}."
        await standing.choose(database, invocation.transcript.session, "timezone", name)
    zone = await invocation.transcript.time_zone()
    return f"Time zone: {zone}, where it is {datetime.fromtimestamp(clock.now(), zone):%H:%M}."
