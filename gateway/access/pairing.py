"""Managing who is paired, in the same words for the chat and the command line."""

from agent.errors import ThreadkeepError
from gateway.access.gate import Gate
from gateway.store import people
from gateway.store.db.database import Database


async def list_people(database: Database, now: float) -> str:
    """The text that lists who is waiting with a code and who is paired."""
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
    """Unpair the one person whom `who` names, and return what to say."""
    paired = [person for person in await people.everyone(database) if person.role]
    found = [person for person in paired if who and who.lower() in _names_of(person)]
    if len(found) != 1:
        raise ThreadkeepError(
            "Give the id of one paired person. Those named in the settings are removed there."
        )
    await people.revoke(database, found[0].identity)
    return f"{found[0].identity} is no longer paired."


async def approve(gate: Gate, typed: str) -> str:
    """Let in the holder of a pairing code, and return what to say."""
    if not (code := await gate.approve(typed)):
        raise ThreadkeepError(
            "That code is unknown or has expired. They get a new one by writing again."
        )
    return f"{_printable(code.name)} ({code.identity}) is in."


def _names_of(person: people.Person) -> tuple[str, str, str]:
    """What a person can be referred to by: the identity, the bare id, or the name."""
    return person.identity, person.identity.partition(":")[2], person.name.lower()


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))
