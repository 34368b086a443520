"""Managing who is paired, in the same words for the chat and the command line."""

from typing import Any

from agent.errors import ThreadkeepError
from gateway.envelopes import Post
from gateway.store import outbox, people
from gateway.store.db.database import Database
from gateway.store.effects import Change, Effect, deferred

_UNKNOWN = "That code is unknown or has expired. They get a new one by writing again."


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


async def revoke(database: Database, who: str) -> Effect:
    """What unpairs the one person whom `who` names."""
    paired = [person for person in await people.everyone(database) if person.role]
    found = [person for person in paired if who and who.lower() in _names_of(person)]
    if len(found) != 1:
        raise ThreadkeepError(
            "Give the id of one paired person. Those named in the settings are removed there."
        )
    identity = found[0].identity
    return Effect(f"{identity} is no longer paired.", [deferred(people.revoke, identity)])


async def approve(database: Database, typed: str, now: float) -> Effect:
    """What makes the holder of a pairing code a member, and tells them."""
    if not (code := await people.find(database, "pair", typed, now)):
        raise ThreadkeepError(_UNKNOWN)
    changes: list[Change[Any]] = [
        deferred(people.redeem, "pair", typed, now).or_raise(_UNKNOWN),
        deferred(people.save, code.identity, role="member", name=code.name),
        deferred(outbox.post, code.chat, [Post("You are in. Write to me, or try /help.")]),
    ]
    return Effect(f"{_printable(code.name)} ({code.identity}) is in.", changes)


def _names_of(person: people.Person) -> tuple[str, str, str]:
    """What a person can be referred to by: the identity, the bare id, or the name."""
    return person.identity, person.identity.partition(":")[2], person.name.lower()


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))
