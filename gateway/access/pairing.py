"""Managing who is paired, in the same words for the chat and the command line."""

from agent.errors import ThreadkeepError
from gateway.access.gate import Gate
from gateway.store import people
from gateway.store.db.database import Database


async def listing(database: Database, now: float) -> str:
    waiting = [
        f"  {code.code}  {code.identity}  {_printable(code.name)}"
        for code in await people.pending(database, "pair", now)
    ]
    paired = [
        f"  {person.identity}  {_printable(person.name)} ({person.role})"
        for person in await people.everyone(database)
        if person.role
    ]
    return "\n".join(["Waiting:", *(waiting or ["  nobody"]), "Paired:", *(paired or ["  nobody"])])


async def revoke(database: Database, who: str) -> str:
    paired = [person for person in await people.everyone(database) if person.role]
    found = [
        p
        for p in paired
        if who and who.lower() in (p.identity, p.identity.partition(":")[2], p.name.lower())
    ]
    if len(found) != 1:
        raise ThreadkeepError(
            "Give the id of one paired person. Those named in the settings are removed there."
        )
    await people.revoke(database, found[0].identity)
    return f"{found[0].identity} is no longer paired."


async def approve(gate: Gate, typed: str) -> str:
    if not (code := await gate.approve(typed)):
        raise ThreadkeepError(
            "That code is unknown or has expired. They get a new one by writing again."
        )
    return f"{_printable(code.name)} ({code.identity}) is in."


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))
