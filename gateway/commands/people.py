"""Commands about who someone is."""

import asyncio
import tempfile

from agent.clock import Clock
from gateway.access import pairing
from gateway.access.gate import Gate
from gateway.commands.invocation import Invocation
from gateway.config.home import Config, Home
from gateway.delivery.sender import Delivery
from gateway.store import people
from gateway.store.db.database import Database

_LINK_SECONDS = 600
_UNKNOWN = "That code is unknown, used or expired."


async def claim(invocation: Invocation, database: Database, clock: Clock) -> str:
    message = invocation.message
    if not await people.redeem(database, "claim", invocation.argument, clock.now()):
        return f"{_UNKNOWN} A bot with no owner prints one when it starts."
    await people.save(database, message.identity, role="owner", name=message.speaker)
    return "You are the owner. Strangers who write to me get a code, which you approve with /pair."


async def pair(
    invocation: Invocation, database: Database, clock: Clock, gate: Gate, delivery: Delivery
) -> str:
    if not invocation.argument:
        return await pairing.list_people(database, clock.now())
    done = await pairing.approve(gate, invocation.argument)
    await delivery.resume()
    return done


async def unpair(invocation: Invocation, database: Database) -> str:
    return await pairing.revoke(database, invocation.argument)


async def link(invocation: Invocation, config: Config, database: Database, clock: Clock) -> str:
    message = invocation.message
    if not invocation.argument:
        code = await people.issue(database, "link", message, clock.now(), _LINK_SECONDS)
        return (
            "Within ten minutes, send me this in private on the other platform or the terminal:\n"
            f"/link {code}\n"
            "Whoever sends it shares this conversation and your rights, so keep it to yourself."
        )
    first = await people.find(database, "link", invocation.argument, clock.now())
    if first and first.chat.platform == message.chat.platform:
        return "Send that code from the other platform."
    first = await people.redeem(database, "link", invocation.argument, clock.now())
    if not first:
        return f"{_UNKNOWN} /link gives a new one."
    await invocation.conversation.leave()
    kept, other = await people.link(database, first, message)
    await asyncio.to_thread(_move_workspace, config.home, kept, other)
    return "Linked: this is one conversation now. What was said here before stays searchable."


def _move_workspace(home: Home, kept: int, other: int) -> None:
    if kept != other and home.workspace(other).exists():
        home.workspace(kept).mkdir(exist_ok=True)
        home.workspace(other).rename(tempfile.mkdtemp(prefix="linked-", dir=home.workspace(kept)))
