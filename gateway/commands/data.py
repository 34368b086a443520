"""Taking one's data away, and having it deleted."""

import asyncio
import gzip
import shutil

from gateway.commands.invocation import Call
from gateway.envelopes import Post
from gateway.reports.export import to_file
from gateway.store import erasure, people
from gateway.store.lineages import everything_said

_CONFIRM_SECONDS = 300


async def export(call: Call) -> str | Post:
    conversation = call.conversation
    if not (said := await everything_said(conversation.database, conversation_id=conversation.id)):
        return "Nothing has been said here yet."
    zone = await call.services.zone(conversation.id)
    suffix, data = await asyncio.to_thread(to_file, said, zone, call.argument)
    limit = call.services.delivery.platforms[call.message.chat.platform].largest_upload
    if len(data) > limit:
        suffix, data = f"{suffix}.gz", await asyncio.to_thread(gzip.compress, data)
    if len(data) > limit:
        return "It is too large even when packed. The owner can use `threadkeep sessions export`."
    return Post(f"conversation.{suffix}", data=data)


async def erase(call: Call) -> str:
    conversation, message, home = call.conversation, call.message, call.services.config.home
    database = conversation.database
    code = await people.redeem(database, "erase", call.argument, call.now)
    if not code or code.identity != message.identity:
        new = await people.issue(database, "erase", message, call.now, _CONFIRM_SECONDS)
        return (
            "This deletes our whole conversation with its files, rules and memory, and your "
            "messages in groups. It cannot be undone; /export gives you a copy first. To go ahead, "
            f"send within five minutes:\n/erase {new}"
        )
    await conversation.leave()
    await call.services.memory.lanes.cancel(conversation.id)
    for folder in (conversation.workspace, home.engine_storage(conversation.id)):
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    identities = [person.identity for person in await people.linked(database, message.identity)]
    await call.services.storage.index.despite_damage(
        lambda: erasure.erase(database, conversation.id, message.chat, identities)
    )
    await database.scrub()
    return "Erased. What others, or I, said about you in a group is still there."
