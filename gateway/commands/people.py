"""Commands about who someone is."""

import asyncio
import tempfile
from dataclasses import replace

from agent.clock import Clock
from gateway.access import pairing
from gateway.commands.invocation import Invocation
from gateway.config.home import Config, Home
from gateway.delivery.sender import Delivery
from gateway.store import chats, erasure, people
from gateway.store.db.database import Database
from gateway.store.effects import Effect, deferred
from gateway.store.search.repair import IndexRepair

_LINK_SECONDS = 600
_UNKNOWN = "That code is unknown, used or expired."
_NO_CLAIM = f"{_UNKNOWN} A bot with no owner prints one when it starts."
_NO_LINK = f"{_UNKNOWN} /link gives a new one."


async def claim(invocation: Invocation, database: Database, clock: Clock) -> str | Effect:
    message = invocation.message
    typed, now = invocation.argument, clock.now()
    if not await people.find(database, "claim", typed, now):
        return _NO_CLAIM
    return Effect(
        "You are the owner. Strangers who write to me get a code, which you approve with /pair.",
        [
            deferred(people.redeem, "claim", typed, now).or_raise(_NO_CLAIM),
            deferred(people.save, message.identity, role="owner", name=message.speaker),
        ],
    )


async def pair(
    invocation: Invocation, database: Database, clock: Clock, delivery: Delivery
) -> str | Effect:
    if not invocation.argument:
        return await pairing.list_people(database, clock.now())
    approval = await pairing.approve(database, invocation.argument, clock.now())
    return replace(approval, afterwards=delivery.resume)


async def unpair(invocation: Invocation, database: Database) -> Effect:
    return await pairing.revoke(database, invocation.argument)


async def link(
    invocation: Invocation, config: Config, database: Database, clock: Clock, index: IndexRepair
) -> str | Effect:
    """Give a code, or take one, which has two steps.

    The first joins the conversations. That moves this command, and all that waits behind it, to the
    inbox of the one that stays. There the second fetches the files, and replies.
    """
    message = invocation.message
    if invocation.turn.item.stored:
        kept = invocation.conversation.id
        for other in await chats.absorbed_by(database, kept):
            await asyncio.to_thread(_move_workspace, config.home, kept, other)
        index.resume()
        return "Linked: this is one conversation now. What was said here before stays searchable."
    typed, now = invocation.argument, clock.now()
    if not typed:
        code = await people.issue(database, "link", message, now, _LINK_SECONDS)
        return (
            "Within ten minutes, send me this in private on the other platform or the terminal:\n"
            f"/link {code}\n"
            "Whoever sends it shares this conversation and your rights, so keep it to yourself."
        )
    if not (first := await people.find(database, "link", typed, now)):
        return _NO_LINK
    if first.chat.platform == message.chat.platform:
        return "Send that code from the other platform."
    if await erasure.is_unfinished(database, invocation.conversation.id):
        return erasure.UNFINISHED  # Once absorbed, nothing would lead to what is left.
    await invocation.conversation.leave()
    redeeming = deferred(people.redeem, "link", typed, now).or_raise(_NO_LINK)
    return Effect(None, [redeeming, deferred(people.link, first, message)])


def _move_workspace(home: Home, kept: int, other: int) -> None:
    if home.workspace(other).exists():
        home.workspace(kept).mkdir(exist_ok=True)
        home.workspace(other).rename(tempfile.mkdtemp(prefix="linked-", dir=home.workspace(kept)))
