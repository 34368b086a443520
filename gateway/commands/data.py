"""Taking one's data away, and having it deleted."""

import asyncio
import gzip
import shutil

from agent.clock import Clock
from gateway.commands.invocation import Invocation
from gateway.config.home import Config
from gateway.conversation.fact_learner import FactLearner
from gateway.delivery.sender import Delivery
from gateway.envelopes import Post
from gateway.reports.export import to_file
from gateway.store import erasure, people
from gateway.store.db.database import Database
from gateway.store.lineages import all_originals
from gateway.store.search.repair import IndexRepair

_CONFIRM_SECONDS = 300


async def export(invocation: Invocation, database: Database, delivery: Delivery) -> str | Post:
    said = await all_originals(database, conversation_id=invocation.conversation.id)
    if not said:
        return "Nothing has been said here yet."
    zone = await invocation.transcript.time_zone()
    suffix, data = await asyncio.to_thread(to_file, said, zone, invocation.argument)
    limit = delivery.largest_upload(invocation.message.chat)
    if len(data) > limit:
        suffix += ".gz"
        data = await asyncio.to_thread(gzip.compress, data)
    if len(data) > limit:
        return "It is too large even when packed. The owner can use `threadkeep sessions export`."
    return Post(f"conversation.{suffix}", data=data)


async def erase(
    invocation: Invocation,
    config: Config,
    database: Database,
    clock: Clock,
    facts: FactLearner,
    index: IndexRepair,
) -> str:
    conversation = invocation.conversation
    message = invocation.message
    code = await people.redeem(database, "erase", invocation.argument, clock.now())
    if not code or code.identity != message.identity:
        new = await people.issue(database, "erase", message, clock.now(), _CONFIRM_SECONDS)
        return (
            "This deletes our whole conversation with its files, rules and memory, and your "
            "messages in groups. It cannot be undone; /export gives you a copy first. To go ahead, "
            f"send within five minutes:\n/erase {new}"
        )
    await conversation.leave()
    await facts.cancel(conversation.id)
    for folder in (conversation.workspace, config.home.engine_storage(conversation.id)):
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    identities = [person.identity for person in await people.linked(database, message.identity)]
    await index.despite_damage(
        lambda: erasure.erase(database, conversation.id, message.chat, identities)
    )
    await database.scrub()
    return "Erased. What others, or I, said about you in a group is still there."
