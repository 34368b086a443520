"""Who may talk to the bot, and as what. An empty list means nobody."""

import logging
import re

from agent.clock import Clock
from gateway.config.schema import Settings
from gateway.envelopes import CONSOLE, Incoming, Post
from gateway.runtime.rate_limit import RateLimit
from gateway.store import chats, cursors, outbox, people
from gateway.store.db.database import Database
from gateway.store.people import CodeKind, Person, Role

log = logging.getLogger(__name__)

_HOUR = 3_600
_PAIRING_CODE_TTL = _HOUR
_CLAIM_CODE_TTL = 24 * _HOUR
_MAX_PENDING_CODES = 20
_ENTRY_CODE = re.compile(r"/(claim|link) +(.{8,20})", re.IGNORECASE)


class Gate:
    """Access control: it decides whether a message may enter, and what role its sender has.

    The console is always an owner. A platform in `PLATFORMS` lets in those whom its settings name
    and those who have been paired. Any other platform is closed.
    """

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._platforms = settings.platform_sections
        self._database = database
        self._clock = clock
        self._notices = RateLimit(1, 600, clock)
        self._guesses = RateLimit(5, _HOUR, clock)

    async def admits(self, message: Incoming) -> bool:
        """Whether the message may enter, by its sender, its place or a code that it carries."""
        if message.chat.platform not in self._platforms:
            return message.chat.platform == CONSOLE
        return bool(
            self._role_of(Person(message.identity))
            or await self._is_in_an_allowed_place(message)
            or await self.role(message)
            or await self._has_an_entry_code(message)
        )

    async def role(self, message: Incoming) -> Role | None:
        """The sender's role: the highest that any of their linked identities has.

        A username that the settings list is bound to the sender's id here.
        """
        platform = message.chat.platform
        settings = self._platforms.get(platform)
        username = f"@{message.username.lower()}"
        if settings and username in (*settings.owners, *settings.allowed_users):
            await people.hold_username(self._database, message.identity, platform + username)
        roles = set(map(self._role_of, await people.linked(self._database, message.identity)))
        if "owner" in roles:
            return "owner"
        return "member" if "member" in roles else None

    def _role_of(self, person: Person) -> Role | None:
        """The role of one identity, from the settings or from pairing."""
        platform, _, user_id = person.identity.partition(":")
        if platform == CONSOLE:
            return "owner"  # Whoever is at the terminal has the home directory anyway.
        settings = self._platforms.get(platform)
        if settings is None:
            return None
        names = {user_id, (person.username or "").removeprefix(platform)}
        if names & set(settings.owners):
            return "owner"
        return person.role or ("member" if names & set(settings.allowed_users) else None)

    async def _is_in_an_allowed_place(self, message: Incoming) -> bool:
        """Whether the settings allow the sender's role there, or the group by any id it has had."""
        platform = message.chat.platform
        settings = self._platforms[platform]
        allowed = set(settings.allowed_chats)
        if allowed & set(message.places) or settings.allows_any_role(message.roles):
            return True
        if not (allowed and message.places):
            return False
        moved = chats.former_id_cursor(platform, message.places[0])
        return await self._database.read(lambda sql: cursors.get(sql, moved)) in allowed

    async def _has_an_entry_code(self, message: Incoming) -> bool:
        """Whether it is a private /claim or /link with a valid code. Guesses are rate-limited."""
        given = _ENTRY_CODE.fullmatch(message.text.strip())
        if not (given and message.private and self._guesses.allows(message.identity)):
            return False
        kind: CodeKind = "claim" if given[1].lower() == "claim" else "link"
        return bool(await people.find(self._database, kind, given[2], self._clock.now()))

    async def turn_away(self, message: Incoming) -> bool:
        """Log a refusal, and post a pairing code to a stranger who writes in private.

        Returns whether a code was posted.
        """
        platform = message.chat.platform
        if platform not in self._platforms:
            log.warning("Ignored a message from %s, which has no row in PLATFORMS.", platform)
            return False
        if not message.addressed or not self._notices.allows(message.identity):
            return False
        log.warning(
            "Ignored %s user %s in chat %s. To let them in, add that id to `%s.allowed_users`.",
            platform,
            message.sender,
            message.chat.id,
            platform,
        )
        if not (message.private and self._platforms[platform].pairing):
            return False
        now = self._clock.now()
        if len(await people.pending(self._database, "pair", now)) >= _MAX_PENDING_CODES:
            return False
        code = await people.issue(self._database, "pair", message, now, _PAIRING_CODE_TTL)
        text = f"I do not know you yet. Within an hour, have my owner approve this code: {code}"
        await outbox.post(self._database, message.chat, [Post(text)])
        return True

    async def claim_code(self) -> str | None:
        """Issue a code that makes its user the owner. None if the bot has an owner."""
        named = any(settings.owners for settings in self._platforms.values())
        if named or "owner" in map(self._role_of, await people.everyone(self._database)):
            return None
        return await people.issue(self._database, "claim", None, self._clock.now(), _CLAIM_CODE_TTL)

    async def known_ids(self, platform: str) -> list[str]:
        """The numeric ids of a platform's people, from the settings and from the store."""
        settings = self._platforms[platform]
        stored = await people.everyone(self._database)
        ids = [*settings.owners, *settings.allowed_users]
        ids += [person.identity.removeprefix(f"{platform}:") for person in stored]
        return [each for each in dict.fromkeys(ids) if each.isdigit()]
