"""Commands about who someone is."""

import asyncio
import tempfile

from gateway.access import pairing
from gateway.commands.invocation import Call
from gateway.config.home import Home
from gateway.store import people

_LINK_SECONDS = 600
_UNKNOWN = "That code is unknown, used or expired."


async def claim(call: Call) -> str:
    database, message = call.conversation.database, call.message
    if not await people.redeem(database, "claim", call.argument, call.now):
        return f"{_UNKNOWN} A bot with no owner prints one when it starts."
    await people.save(database, message.identity, role="owner", name=message.speaker)
    return "You are the owner. Strangers who write to me get a code, which you approve with /pair."


async def pair(call: Call) -> str:
    if not call.argument:
        return await pairing.listing(call.conversation.database, call.now)
    done = await pairing.approve(call.services.gate, call.argument)
    await call.services.delivery.resume()
    return done


async def unpair(call: Call) -> str:
    return await pairing.revoke(call.conversation.database, call.argument)


async def link(call: Call) -> str:
    database, message = call.conversation.database, call.message
    if not call.argument:
        code = await people.issue(database, "link", message, call.now, _LINK_SECONDS)
        return (
            "Within ten minutes, send me this in private on the other platform or the terminal:\n"
            f"/link {code}\n"
            "Whoever sends it shares this conversation and your rights, so keep it to yourself."
        )
    first = await people.find(database, "link", call.argument, call.now)
    if first and first.chat.platform == message.chat.platform:
        return "Send that code from the other platform."
    if not (first := await people.redeem(database, "link", call.argument, call.now)):
        return f"{_UNKNOWN} /link gives a new one."
    await call.conversation.leave()
    kept, other = await people.link(database, first, message)
    await asyncio.to_thread(_move_workspace, call.services.config.home, kept, other)
    return "Linked: this is one conversation now. What was said here before stays searchable."


def _move_workspace(home: Home, kept: int, other: int) -> None:
    if kept != other and home.workspace(other).exists():
        home.workspace(kept).mkdir(exist_ok=True)
        home.workspace(other).rename(tempfile.mkdtemp(prefix="linked-", dir=home.workspace(kept)))
