"""Commands about who someone is."""

import asyncio
import tempfile

from gateway.access import pairing
from gateway.commands.invocation import Invocation
from gateway.config.home import Home
from gateway.store import people

_LINK_SECONDS = 600
_UNKNOWN = "That code is unknown, used or expired."


async def claim(invocation: Invocation) -> str:
    database, message = invocation.conversation.database, invocation.message
    if not await people.redeem(database, "claim", invocation.argument, invocation.now):
        return f"{_UNKNOWN} A bot with no owner prints one when it starts."
    await people.save(database, message.identity, role="owner", name=message.speaker)
    return "You are the owner. Strangers who write to me get a code, which you approve with /pair."


async def pair(invocation: Invocation) -> str:
    if not invocation.argument:
        return await pairing.listing(invocation.conversation.database, invocation.now)
    done = await pairing.approve(invocation.services.gate, invocation.argument)
    await invocation.services.delivery.resume()
    return done


async def unpair(invocation: Invocation) -> str:
    return await pairing.revoke(invocation.conversation.database, invocation.argument)


async def link(invocation: Invocation) -> str:
    database, message = invocation.conversation.database, invocation.message
    if not invocation.argument:
        code = await people.issue(database, "link", message, invocation.now, _LINK_SECONDS)
        return (
            "Within ten minutes, send me this in private on the other platform or the terminal:\n"
            f"/link {code}\n"
            "Whoever sends it shares this conversation and your rights, so keep it to yourself."
        )
    first = await people.find(database, "link", invocation.argument, invocation.now)
    if first and first.chat.platform == message.chat.platform:
        return "Send that code from the other platform."
    if not (first := await people.redeem(database, "link", invocation.argument, invocation.now)):
        return f"{_UNKNOWN} /link gives a new one."
    await invocation.conversation.leave()
    kept, other = await people.link(database, first, message)
    await asyncio.to_thread(_move_workspace, invocation.services.config.home, kept, other)
    return "Linked: this is one conversation now. What was said here before stays searchable."


def _move_workspace(home: Home, kept: int, other: int) -> None:
    if kept != other and home.workspace(other).exists():
        home.workspace(kept).mkdir(exist_ok=True)
        home.workspace(other).rename(tempfile.mkdtemp(prefix="linked-", dir=home.workspace(kept)))
