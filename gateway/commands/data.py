"""Taking one's data away, and having it deleted."""

import asyncio
from contextlib import aclosing

from agent.clock import Clock
from gateway.commands.invocation import Invocation
from gateway.config.home import Config
from gateway.conversation.fact_learner import FactLearner
from gateway.delivery.sender import Delivery
from gateway.envelopes import Post
from gateway.reports.export import Format, to_files
from gateway.runtime.folders import remove_folder
from gateway.store import chats, erasure, exports, people
from gateway.store.db.database import Database
from gateway.store.search.repair import IndexRepair

_CONFIRM_SECONDS = 300
_MAX_FILE_BYTES = 3_000_000  # A file enters the outbox in one write, which every chat waits for.

_TOO_LARGE = (
    "A message here is too large to send, even when packed. "
    "The owner can use `threadkeep sessions export`."
)
_DISK_FULL = "The server's disk is too full for this export. Ask the owner to make room."
_ERASED = "Erased. What others, or I, said about you in a group is still there."
_UNLINKED = " Your chats are no longer linked: /link joins them again."
_COPIES_LEFT = (
    " A copy from before an upgrade or a restore may still hold your data: "
    "ask the owner to delete {names}."
)
_FILES_LEFT = " Some of your files could not be deleted: ask the owner to remove them."
_LOG_LEFT = (
    " Another program is reading the database, so its log still has copies. "
    "To clear them, use /erase again later."
)


async def export(invocation: Invocation, database: Database, delivery: Delivery) -> str | Post:
    """Send the conversation as a file, or in parts. After a restart it goes on with the next."""
    item = invocation.turn.item
    chat = item.message.chat
    form = Format.named(invocation.argument, await invocation.transcript.time_zone())
    limit = delivery.largest_upload(chat)
    sent, after = await exports.progress(database, item)
    chunks = exports.read(database, form.encode, after, conversation_id=item.conversation_id)
    files = to_files(chunks, form.suffix, min(limit, _MAX_FILE_BYTES), number=sent + 1)
    async with aclosing(files):
        async for file in files:
            if len(file.data) > limit:
                return _TOO_LARGE
            post = Post(file.name, data=file.data)
            if sent:
                await delivery.wait_for_files(chat)
            if not await database.has_room_for(len(file.data)):
                return _DISK_FULL
            if file.is_last:
                return post
            sent += 1
            await exports.post_part(database, item, post, sent, file.last_id)
            delivery.wake(chat)
    if await erasure.is_unfinished(database, item.conversation_id):
        return erasure.UNFINISHED
    return "Nothing has been said here yet."


async def erase(
    invocation: Invocation,
    config: Config,
    database: Database,
    clock: Clock,
    facts: FactLearner,
    index: IndexRepair,
) -> str:
    """Ask for a confirmation, or act on one. After a restart it goes on with what is left."""
    conversation = invocation.conversation
    item = invocation.turn.item
    begun = await erasure.begun_by(database, item)
    if begun is None:
        code = await people.find(database, "erase", invocation.argument, clock.now())
        if not code or code.identity != item.message.identity:
            return await _ask_to_confirm(invocation, database, clock)
        await conversation.leave()
        await facts.cancel(conversation.id)
        begun = await erasure.begin(database, item)

    owners = [conversation.id, *await chats.absorbed_by(database, conversation.id)]
    folders = [*map(config.home.workspace, owners), *map(config.home.engine_storage, owners)]
    removed = [await asyncio.to_thread(remove_folder, folder) for folder in folders]
    await erasure.carry_out(database, index, begun)
    # Earlier replies are sent and not dropped: one may be the export that was to come first.
    await invocation.turn.delivery.wait_until_sent(item.message.chat)
    await erasure.drop_refused_posts(database, begun)
    reply = _ERASED
    if len(begun.identities) > 1:
        reply += _UNLINKED
    if copies := await asyncio.to_thread(config.home.find_old_copies):
        reply += _COPIES_LEFT.format(names=", ".join(sorted(copy.name for copy in copies)))
    if not all(removed):
        reply += _FILES_LEFT
    if not await database.scrub():
        reply += _LOG_LEFT
    await erasure.finish(database, begun, item, Post(reply))
    return reply


async def _ask_to_confirm(invocation: Invocation, database: Database, clock: Clock) -> str:
    """A code that is still valid is given again, so that every prompt that shows it holds."""
    message = invocation.message
    now = clock.now()
    code = await people.renew(database, "erase", message.identity, now, _CONFIRM_SECONDS)
    code = code or await people.issue(database, "erase", message, now, _CONFIRM_SECONDS)
    wrong = "That code is wrong, used or expired.\n" if invocation.argument else ""
    is_linked = len(await people.linked(database, message.identity)) > 1
    unlinks = " It unlinks your chats." if is_linked else ""
    return (
        f"{wrong}This deletes our whole conversation with its files, rules and memory, and your "
        f"messages in groups.{unlinks} It cannot be undone; /export gives you a copy first. "
        f"To go ahead, send within five minutes:\n/erase {code}"
    )
