"""Taking one's data away, and having it deleted."""

import asyncio
import gzip
import shutil

from gateway.commands.invocation import Invocation
from gateway.envelopes import Post
from gateway.reports.export import to_file
from gateway.store import erasure, people
from gateway.store.lineages import all_originals

_CONFIRM_SECONDS = 300


async def export(invocation: Invocation) -> str | Post:
    conversation = invocation.conversation
    if not (said := await all_originals(conversation.database, conversation_id=conversation.id)):
        return "Nothing has been said here yet."
    zone = await invocation.services.zone(conversation.id)
    suffix, data = await asyncio.to_thread(to_file, said, zone, invocation.argument)
    limit = invocation.services.delivery.platforms[invocation.message.chat.platform].largest_upload
    if len(data) > limit:
        suffix, data = f"{suffix}.gz", await asyncio.to_thread(gzip.compress, data)
    if len(data) > limit:
        return "It is too large even when packed. The owner can use `threadkeep sessions export`."
    return Post(f"conversation.{suffix}", data=data)


async def erase(invocation: Invocation) -> str:
    conversation, message, home = (
        invocation.conversation,
        invocation.message,
        invocation.services.config.home,
    )
    database = conversation.database
    code = await people.redeem(database, "erase", invocation.argument, invocation.now)
    if not code or code.identity != message.identity:
        new = await people.issue(database, "erase", message, invocation.now, _CONFIRM_SECONDS)
        return (
            "This deletes our whole conversation with its files, rules and memory, and your "
            "messages in groups. It cannot be undone; /export gives you a copy first. To go ahead, "
            f"send within five minutes:\n/erase {new}"
        )
    await conversation.leave()
    await invocation.services.memory.lanes.cancel(conversation.id)
    for folder in (conversation.workspace, home.engine_storage(conversation.id)):
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    identities = [person.identity for person in await people.linked(database, message.identity)]
    await invocation.services.storage.index.despite_damage(
        lambda: erasure.erase(database, conversation.id, message.chat, identities)
    )
    await database.scrub()
    return "Erased. What others, or I, said about you in a group is still there."
