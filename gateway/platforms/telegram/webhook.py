"""Receiving updates by webhook. Telegram repeats one until it gets a 200, which follows storing."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web
from telegram import Bot, Update

from agent.errors import ThreadkeepError
from agent.redaction import register_secret
from gateway.config.platforms import TelegramSettings
from gateway.config.values import host_and_port
from gateway.platforms.telegram.errors import translate_errors
from gateway.platforms.telegram.updates import UPDATE_KINDS

_SECRET_HEADER = "X-Telegram-Bot-Api-Secret-Token"


async def serve_webhook(
    settings: TelegramSettings,
    bot: Bot,
    on_update: Callable[[Update], Awaitable[None]],
    on_ready: Callable[[], None],
) -> None:
    """Listen, register the webhook with Telegram, and pass on its updates until cancelled."""
    secret = settings.webhook_secret or secrets.token_urlsafe(32)
    register_secret(secret)

    async def receive(request: web.Request) -> web.Response:
        given = request.headers.get(_SECRET_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(given, secret.encode()):
            raise web.HTTPForbidden
        try:
            update = Update.de_json(await request.json(), bot)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise web.HTTPBadRequest from None
        await on_update(update)
        return web.Response()

    app = web.Application()
    app.router.add_post("/{path:.*}", receive)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *host_and_port(settings.webhook_listen)).start()
        except OSError as error:
            raise ThreadkeepError(
                f"`telegram.webhook_listen` ({settings.webhook_listen}) cannot be used: "
                f"{error.strerror}."
            ) from error
        with translate_errors():
            await bot.set_webhook(
                settings.webhook_url or "", secret_token=secret, allowed_updates=UPDATE_KINDS
            )
        on_ready()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
