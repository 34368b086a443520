"""Handing over what arrives and what was missed: in order within each channel."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import discord

from agent.clock import Clock
from agent.messages import Json
from gateway.config.platforms import DiscordSettings
from gateway.platforms.base import Host
from gateway.platforms.discord.backfill import Backfill
from gateway.platforms.discord.client import GAP, Client
from gateway.platforms.discord.events import hand_over_interaction, hand_over_message
from gateway.platforms.discord.messages import INTERACTION, MESSAGE, as_raw_update
from gateway.platforms.raw_updates import field_at, id_at, take_in
from gateway.runtime.lanes import Lanes

_SECOND = 1_000 << 22  # In message ids, whose upper bits are a time in milliseconds.
_OVERLAP = 5 * _SECOND  # Ids from different channels are only roughly in order.
_CURSOR_STEP = 60 * _SECOND  # The cursor is stored only once it has moved this far.
_BACKFILL_TIMEOUT = 300  # Seconds after which an unfinished backfill is a problem.


class Relay:
    """Passes one client's events to the host, in one lane for each channel.

    The cursor is a message id up to which everything is stored. It stands still while a backfill
    is unfinished or a message is waiting, so the next backfill covers whatever a restart cuts off.
    """

    def __init__(self, client: Client, host: Host, settings: DiscordSettings, clock: Clock) -> None:
        self._client = client
        self._host = host
        self._settings = settings
        self._clock = clock
        self._cursor_name = f"discord:{client.application_id}"
        self._cursor = 0
        self._reached = 0  # Where the cursor may go once nothing is outstanding.
        self._messages: dict[int, dict[int, Json]] = {}  # Those that wait, by channel and id.
        self._interactions: dict[int, Json] = {}
        self._backfill: Backfill | None = None
        self._behind_since: float | None = None
        self._channel_lanes = Lanes(self._drain_channel, clock)
        self._interaction_lanes = Lanes(self._take_in_interaction, clock)
        self._backfill_lane = Lanes(self._complete, clock)

    def problem(self) -> str | None:
        since = self._behind_since
        if since is not None and self._clock.monotonic() - since > _BACKFILL_TIMEOUT:
            return "messages from while it was away are still unread. The log says why."
        return None

    async def run(self) -> None:
        self._cursor = int(await self._host.cursor(self._cursor_name) or 0)
        if not self._cursor:
            await self._store_cursor(self._id_now())
        try:
            while True:
                await self._route(*await self._client.arrivals.get())
        finally:
            await asyncio.gather(self._channel_lanes.cancel(), self._interaction_lanes.cancel())
            await self._cancel_backfill()

    async def _route(self, event: str, data: Json) -> None:
        event_id = id_at(data, "id")
        if event == GAP:
            await self._restart_backfill()
        elif event == INTERACTION:
            self._interactions[event_id] = data
            self._interaction_lanes.wake(event_id)
        else:
            self._reached = event_id or self._reached
            self._queue(data)

    def _queue(self, message: Json) -> None:
        """Have a message handed over. Of a live one and its copy from history, the first stays."""
        channel_id = id_at(message, "channel_id")
        self._messages.setdefault(channel_id, {}).setdefault(id_at(message, "id"), message)
        self._channel_lanes.wake(channel_id)

    async def _restart_backfill(self) -> None:
        """Read back from the cursor, which covers what an unfinished backfill has left."""
        if self._behind_since is None:
            self._behind_since = self._clock.monotonic()
        await self._cancel_backfill()
        self._reached = self._id_now()
        after = self._cursor - _OVERLAP
        with_roles = bool(self._settings.allowed_roles)
        self._backfill = Backfill(
            self._client, self._host, self._clock, after, with_roles, self._queue
        )
        self._backfill_lane.wake(self._backfill)

    async def _cancel_backfill(self) -> None:
        backfill = self._backfill
        self._backfill = None
        await self._backfill_lane.cancel()
        if backfill:
            await backfill.cancel()

    async def _complete(self, backfill: Backfill) -> None:
        await backfill.run()
        self._behind_since = None
        await self._advance_cursor()

    async def _drain_channel(self, channel_id: int) -> None:
        await self._client.guilds_known.wait()
        if self._backfill and channel_id:
            await self._backfill.wait_for(channel_id)
        waiting = self._messages.get(channel_id, {})
        for message_id in sorted(waiting):
            await self._take_in_message(waiting[message_id])
            del waiting[message_id]
        if not waiting:
            self._messages.pop(channel_id, None)
        await self._advance_cursor()

    async def _take_in_message(self, data: Json) -> None:
        if field_at(data, "author", "bot"):
            return
        update = as_raw_update(MESSAGE, data, self._client)
        hand_over = partial(hand_over_message, data, self._client, self._host)
        await take_in(update, hand_over, self._host, self._clock)

    async def _take_in_interaction(self, interaction_id: int) -> None:
        if interaction_id not in self._interactions:  # It came twice.
            return
        data = self._interactions[interaction_id]
        update = as_raw_update(INTERACTION, data, self._client)
        hand_over = partial(hand_over_interaction, data, self._client, self._host)
        await take_in(update, hand_over, self._host, self._clock)
        del self._interactions[interaction_id]

    async def _advance_cursor(self) -> None:
        is_outstanding = self._messages or self._behind_since is not None
        if not is_outstanding and abs(self._reached - self._cursor) > _CURSOR_STEP:
            await self._store_cursor(self._reached)

    async def _store_cursor(self, message_id: int) -> None:
        self._cursor = message_id
        await self._host.set_cursor(self._cursor_name, str(message_id))

    def _id_now(self) -> int:
        """The id that a message sent at this moment would have."""
        return discord.utils.time_snowflake(datetime.fromtimestamp(self._clock.now(), UTC))
