"""Listening to Telegram, by long polling or by webhook.

The library's own `Updater` acknowledges an update before its handler has stored it, so the
polling loop is ours.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count, groupby
from typing import TYPE_CHECKING, TypeVar

from telegram import error

from agent.clock import Clock
from agent.messages import Json
from gateway.config.platforms import TelegramSettings
from gateway.platforms.base import Host, TryLater, Undeliverable
from gateway.platforms.outages import Ambiguous
from gateway.platforms.raw_updates import id_at, take_in, text_at
from gateway.platforms.telegram.api import Api, Pool
from gateway.platforms.telegram.errors import BadToken, translate_errors
from gateway.platforms.telegram.updates import (
    UPDATE_KINDS,
    as_raw_update,
    chat_of_text,
    hand_over,
    hand_over_texts,
)
from gateway.runtime.lanes import Lanes, backoff

if TYPE_CHECKING:
    from gateway.platforms.telegram.webhook import Webhook

log = logging.getLogger(__name__)

T = TypeVar("T")

POLL_TIMEOUT = 30
POLL_MARGIN = 10  # How much longer than its timeout a poll may take before it counts as stalled.
WEBHOOK_CHECK_INTERVAL = 20
_MAX_RETRY_DELAY = 10  # So that the end of an outage is soon noticed.
_STALL_TIMEOUT = 60


class Listener:
    """Takes in Telegram's updates, and knows why they do not arrive if they do not."""

    def __init__(self, settings: TelegramSettings, api: Api, polling: Pool, clock: Clock) -> None:
        self._settings = settings
        self._api = api
        self._polling = polling
        self._clock = clock
        self._webhook: Webhook | None = None
        self._presses = Lanes(self._confirm_press, clock)
        self._heard_at = clock.monotonic()
        self._last_problem = "no poll has completed"

    def problem(self) -> str | None:
        if self._clock.monotonic() - self._heard_at > _STALL_TIMEOUT:
            return self._last_problem
        return self._webhook.problem if self._webhook else None

    async def run(self, host: Host) -> None:
        me = await self._retry(self._api.check_token)
        log.info("Telegram: connected as @%s.", me.username)
        if not me.can_read_all_group_messages:
            log.info(
                "Telegram: privacy mode is on, so in groups it gets only commands and replies."
            )
        menu = asyncio.create_task(self._publish_menu(host))
        try:
            if self._settings.webhook_url:
                await self._serve_webhook(host)
            else:
                await self._poll(host)
        finally:
            menu.cancel()
            await self._presses.cancel()

    async def _publish_menu(self, host: Host) -> None:
        """Register the commands in Telegram's menu.

        The bot works without, so failure is ignored.
        """
        with suppress(TryLater, Undeliverable), translate_errors():
            await self._api.set_my_commands([(each.name, each.summary) for each in host.menu])

    async def _take_in_all(self, updates: list[Json], host: Host) -> None:
        """Take in a poll's updates in order, and one chat's burst of texts in one write.

        All chats share Telegram's one line of updates, so the others wait while a burst is stored.
        """
        for chat_id, group in groupby(updates, chat_of_text):
            run = list(group)
            if chat_id and len(run) > 1:
                with suppress(Exception):  # Each is then taken in alone, where a failure counts.
                    await hand_over_texts(run, self._api, host)
                    continue
            for update in run:
                await self._take_in(update, host)

    async def _take_in(self, update: Json, host: Host) -> None:
        raw = as_raw_update(update, self._api)
        await take_in(raw, partial(hand_over, update, self._api, host), host, self._clock)
        if press_id := text_at(update, "callback_query", "id"):
            self._presses.wake(press_id)

    async def _confirm_press(self, press_id: str) -> None:
        """Stop a button's spinner. No update waits for that."""
        with suppress(TryLater, Undeliverable), translate_errors():
            await self._api.answer_callback_query(press_id)

    async def _serve_webhook(self, host: Host) -> None:
        from gateway.platforms.telegram.webhook import Webhook

        webhook = Webhook(self._settings, self._api, partial(self._take_in, host=host))
        self._webhook = webhook
        async with webhook.serving():
            while True:
                await self._retry(webhook.check)
                self._note_alive("checking the webhook has stalled")
                await asyncio.sleep(WEBHOOK_CHECK_INTERVAL)

    async def _poll(self, host: Host) -> None:
        """Fetch updates and take them in, for ever. The next poll acknowledges them.

        The offset is not stored: Telegram repeats what was not confirmed, and the inbox drops
        repeats. A stored one would go wrong, as ids restart at random after an idle week.
        """
        offset = None
        while True:
            updates = await self._retry(
                partial(self._fetch_updates, offset, POLL_TIMEOUT),
                again=partial(self._fetch_afresh, offset),
            )
            self._note_alive("polling has stalled")
            await self._take_in_all(updates, host)
            offset = _last_id(updates) + 1 if updates else None

    async def _fetch_updates(self, offset: int | None, seconds: float) -> list[Json]:
        """Poll once, for that long. The updates are not parsed yet."""
        try:
            async with asyncio.timeout(POLL_TIMEOUT + POLL_MARGIN):
                updates = await self._api.call(
                    "getUpdates",
                    read_timeout=seconds + POLL_MARGIN,
                    offset=offset,
                    timeout=seconds,
                    allowed_updates=UPDATE_KINDS,
                )
        except TimeoutError as stall:
            raise TryLater("polling has stalled") from stall
        except error.Conflict as conflict:
            if "webhook" not in conflict.message.lower():
                raise TryLater("another program is polling with this token. Stop it.") from conflict
            await self._api.delete_webhook()
            raise TryLater("removed the bot's webhook, so that polling can work.") from conflict
        if not isinstance(updates, list) or (updates and not _last_id(updates)):
            raise TryLater("the answer to a poll holds no updates with ids. Check any proxy.")
        return updates

    async def _fetch_afresh(self, offset: int | None) -> list[Json]:
        """Poll after a failure, and briefly, so that a recovery soon shows."""
        await self._polling.shutdown()  # The connection may be dead without knowing it.
        await self._polling.initialize()
        return await self._fetch_updates(offset, min(POLL_TIMEOUT, POLL_MARGIN))

    def _note_alive(self, problem_if_silent: str) -> None:
        self._heard_at = self._clock.monotonic()
        self._last_problem = problem_if_silent

    async def _retry(
        self, call: Callable[[], Awaitable[T]], again: Callable[[], Awaitable[T]] | None = None
    ) -> T:
        """Repeat a call until it works, as `again` if that is given. Only `BadToken` ends that."""
        for failures in count():
            try:
                with translate_errors():
                    result = await call()
                break
            except (TryLater, Undeliverable) as problem:
                await self._back_off(problem, failures)
            call = again or call
        return result

    async def _back_off(self, problem: TryLater | Undeliverable, failures: int) -> None:
        """Log a failure and wait before the retry. A bad token is raised instead."""
        if isinstance(problem, Ambiguous):
            try:
                await self._api.check_token()
            except (TryLater, Undeliverable) as answer:
                problem = answer
        if isinstance(problem, BadToken):
            raise problem
        self._last_problem = str(problem)
        log.log(logging.ERROR if self.problem() else logging.WARNING, "Telegram: %s", problem)
        retry_after = problem.seconds if isinstance(problem, TryLater) else None
        await self._clock.sleep(retry_after or min(backoff(failures), _MAX_RETRY_DELAY))


def _last_id(updates: list[Json]) -> int:
    return max(id_at(update, "update_id") for update in updates)
