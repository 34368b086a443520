"""Receiving updates by webhook. Telegram repeats one until it gets a 200, which follows storing."""

import hmac
import json
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from telegram import Bot

from agent.errors import ThreadkeepError
from agent.messages import Json
from agent.redaction import register_secret
from gateway.config.platforms import TelegramSettings
from gateway.config.values import host_and_port
from gateway.platforms.base import TryLater
from gateway.platforms.telegram.updates import UPDATE_KINDS

log = logging.getLogger(__name__)

_SECRET_HEADER = "X-Telegram-Bot-Api-Secret-Token"


class Webhook:
    """The server that Telegram posts updates to. `problem` says why they do not get through."""

    def __init__(
        self, settings: TelegramSettings, bot: Bot, on_update: Callable[[Json], Awaitable[None]]
    ) -> None:
        self.problem: str | None = None
        self._url = settings.webhook_url or ""
        self._address = settings.webhook_listen
        self._secret = settings.webhook_secret or secrets.token_urlsafe(32)
        register_secret(self._secret)
        self._bot = bot
        self._on_update = on_update
        self._is_registered = False
        self._has_received = False  # Since the last check.

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Listen for as long as the block runs."""
        app = web.Application()
        app.router.add_post("/{path:.*}", self._receive)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, *host_and_port(self._address)).start()
            except OSError as error:
                raise ThreadkeepError(
                    f"`telegram.webhook_listen` ({self._address}) cannot be used: {error.strerror}."
                ) from error
            yield
        finally:
            await runner.cleanup()

    async def check(self) -> None:
        """Register with Telegram if need be, and ask it whether its updates get through.

        Telegram still reports its last error after a recovery. So that counts only while updates
        are waiting and none arrives.
        """
        if not self._is_registered:
            await self._register()
        info = await self._bot.get_webhook_info()
        if info.url != self._url:
            self._is_registered = False
            raise TryLater("another program with this token has changed the webhook. Stop it.")
        is_flowing = self._has_received
        self._has_received = False
        if is_flowing or not (info.pending_update_count and info.last_error_message):
            self.problem = None
        elif not self.problem:
            self.problem = (
                f"Telegram cannot reach the webhook ({info.last_error_message}). Check that "
                "`telegram.webhook_url` leads to `telegram.webhook_listen`."
            )
            log.error("%s", self.problem)

    async def _register(self) -> None:
        await self._bot.set_webhook(
            self._url, secret_token=self._secret, allowed_updates=UPDATE_KINDS
        )
        self._is_registered = True
        log.info("Telegram: listening on %s for its webhook.", self._address)

    async def _receive(self, request: web.Request) -> web.Response:
        given = request.headers.get(_SECRET_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(given, self._secret.encode()):
            raise web.HTTPForbidden
        try:
            update = json.loads((await request.read()).decode(errors="replace"))
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest from None
        if not isinstance(update, dict):
            raise web.HTTPBadRequest
        await self._on_update(update)
        self._has_received = True
        self.problem = None
        return web.Response()
