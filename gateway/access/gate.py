"""Who may talk to the bot, and as what. An empty list means nobody."""

import logging
import re

from agent.clock import Clock
from gateway.config.schema import PlatformSettings, Settings
from gateway.envelopes import Incoming, Post
from gateway.runtime.rate_limit import RateLimit
from gateway.store import chats, cursors, outbox, people
from gateway.store.db.database import Database
from gateway.store.people import Code, CodeKind, Person, Role

log = logging.getLogger(__name__)

_HOUR = 3_600
_MOST_PENDING = 20
_ENTRY_CODE = re.compile(r"/(claim|link) +(.{8,20})", re.IGNORECASE)


class Gate:
    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._platforms: dict[str, PlatformSettings] = {
            "telegram": settings.telegram,
            "discord": settings.discord,
        }
        self._database = database
        self._clock = clock
        self._notices = RateLimit(1, 600, clock)
        self._guesses = RateLimit(5, _HOUR, clock)

    async def admits(self, message: Incoming) -> bool:
        return bool(
            self._role_of(Person(message.identity))
            or await self._is_in_an_allowed_place(message)
            or await self.role(message)
            or await self._has_an_entry_code(message)
        )

    async def role(self, message: Incoming) -> Role | None:
        """The best that any of the person's linked identities has."""
        settings, username = (
            self._platforms.get(message.chat.platform),
            f"@{message.username.lower()}",
        )
        if settings and username in (*settings.owners, *settings.allowed_users):
            await people.hold_username(
                self._database, message.identity, message.chat.platform + username
            )
        roles = set(map(self._role_of, await people.linked(self._database, message.identity)))
        return "owner" if "owner" in roles else "member" if "member" in roles else None

    def _role_of(self, person: Person) -> Role | None:
        platform, _, user_id = person.identity.partition(":")
        names = {user_id, (person.username or "").removeprefix(platform)}
        if not (settings := self._platforms.get(platform)):
            return "owner"  # Whoever is at the terminal has the home directory anyway.
        if names & set(settings.owners):
            return "owner"
        return person.role or ("member" if names & set(settings.allowed_users) else None)

    async def _is_in_an_allowed_place(self, message: Incoming) -> bool:
        platform = message.chat.platform
        allowed = set(self._platforms[platform].allowed_chats)
        if allowed & set(message.places) or set(self._settings.discord.allowed_roles) & set(
            message.roles
        ):
            return True
        if not (allowed and message.places):
            return False
        moved = chats.former_id(platform, message.places[0])
        return await self._database.read(lambda sql: cursors.get(sql, moved)) in allowed

    async def _has_an_entry_code(self, message: Incoming) -> bool:
        given = _ENTRY_CODE.fullmatch(message.text.strip())
        if not (given and message.private and self._guesses.allows(message.identity)):
            return False
        kind: CodeKind = "claim" if given[1].lower() == "claim" else "link"
        return bool(await people.find(self._database, kind, given[2], self._clock.now()))

    async def turn_away(self, message: Incoming) -> bool:
        """Say so in the log, and give a stranger who writes in private a code. True if it has."""
        platform, now = message.chat.platform, self._clock.now()
        if not message.addressed or not self._notices.allows(message.identity):
            return False
        log.warning(
            "Ignored %s user %s in chat %s. To let them in, add that id to `%s.allowed_users`.",
            *(platform, message.sender, message.chat.id, platform),
        )
        if not (message.private and self._platforms[platform].pairing):
            return False
        if len(await people.pending(self._database, "pair", now)) >= _MOST_PENDING:
            return False
        code = await people.issue(self._database, "pair", message, now, _HOUR)
        text = f"I do not know you yet. Within an hour, have my owner approve this code: {code}"
        await outbox.post(self._database, message.chat, [Post(text)])
        return True

    async def approve(self, typed: str) -> Code | None:
        if code := await people.redeem(self._database, "pair", typed, self._clock.now()):
            await people.save(self._database, code.identity, role="member", name=code.name)
            await outbox.post(
                self._database, code.chat, [Post("You are in. Write to me, or try /help.")]
            )
        return code

    async def claim_code(self) -> str | None:
        """A new code that makes its user the owner, if there is none."""
        named = any(settings.owners for settings in self._platforms.values())
        if named or "owner" in map(self._role_of, await people.everyone(self._database)):
            return None
        return await people.issue(self._database, "claim", None, self._clock.now(), 24 * _HOUR)

    async def known_ids(self, platform: str) -> list[str]:
        settings, stored = self._platforms[platform], await people.everyone(self._database)
        ids = [*settings.owners, *settings.allowed_users]
        ids += [person.identity.removeprefix(f"{platform}:") for person in stored]
        return [each for each in dict.fromkeys(ids) if each.isdigit()]
