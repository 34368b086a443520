"""`threadkeep run` and `threadkeep chat`."""

import asyncio
import gc
import logging
import signal
from contextlib import nullcontext, suppress
from dataclasses import replace

from agent.errors import ThreadkeepError
from gateway.access.gate import Gate
from gateway.config.home import Config, Home
from gateway.models.endpoints import NoModel, main_endpoint
from gateway.platforms import configured
from gateway.run import open_gateway, open_services, serve
from gateway.runtime.logs import start_logging

log = logging.getLogger(__name__)

_CHAT_GRACE_SECONDS = 5


def run_daemon() -> None:
    config = _with_platforms()
    # On PostgreSQL a second one is welcome: it stands by.
    alone = nullcontext() if config.settings.database.url else config.home.used_by("run")
    with alone, suppress(asyncio.CancelledError):
        asyncio.run((_gateway if config.settings.database.url else _daemon)(config))


def run_worker() -> None:
    config = _with_platforms()
    if not config.settings.database.url:
        raise ThreadkeepError(
            "Workers need PostgreSQL. Set `database.url`, or use `threadkeep run` alone."
        )
    with suppress(asyncio.CancelledError):
        asyncio.run(_worker(config))


def _with_platforms() -> Config:
    config = Home.find().load()
    if not config.settings.platforms:
        raise ThreadkeepError(
            "No bot token is set. Run `threadkeep setup`, or set TELEGRAM_BOT_TOKEN or "
            "DISCORD_BOT_TOKEN. `threadkeep chat` needs none."
        )
    config.home.keep_vocabulary()
    start_logging(logging.INFO, config.settings.logging.format)
    return config


async def _daemon(config: Config) -> None:
    async with open_gateway(config, configured(config.settings), _say) as intake:
        await _offer_ownership(intake.gate)
        await serve(intake, _stop_on_signals())


async def _gateway(config: Config) -> None:
    async with open_services(config, configured(config.settings), _say) as services:
        from gateway.cluster.leader import Leader

        await _offer_ownership(services.gate)
        await Leader(services).run(_stop_on_signals())


async def _worker(config: Config) -> None:
    async with open_services(config, configured(config.settings), _say) as services:
        from gateway.cluster.worker import Worker

        await Worker(services).run(_stop_on_signals())


async def _offer_ownership(gate: Gate) -> None:
    if code := await gate.claim_code():
        _say(f"This bot has no owner. To become it, send it in private: /claim {code}")


def _stop_on_signals() -> asyncio.Event:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    gc.freeze()  # What has been loaded stays for good, so collections need not visit it.
    for each in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # Windows has no such handlers.
            loop.add_signal_handler(each, _on_signal, stop, asyncio.current_task())
    return stop


def _on_signal(stop: asyncio.Event, daemon: asyncio.Task[None] | None) -> None:
    """The first lets running turns finish, and the second does not."""
    if stop.is_set() and daemon:
        daemon.cancel()
    else:
        log.info("Stopping once the running turns end, or at the next signal.")
    stop.set()


def _say(line: str) -> None:
    print(line, flush=True)


def run_chat() -> None:
    config = Home.find().load()
    start_logging(logging.ERROR)
    with config.home.used_by("chat"):
        asyncio.run(_chat(config))


async def _chat(config: Config) -> None:
    from gateway.platforms.console import Console

    console = Console(config.home.path / "downloads")
    try:
        main_endpoint(config)
    except NoModel:
        console.say("No model key is set, so an embedded model will answer.")
        local = config.settings.model.model_copy(update={"provider": "local"})
        config = replace(config, settings=config.settings.model_copy(update={"model": local}))
    async with open_gateway(config, [console], console.say, grace=_CHAT_GRACE_SECONDS) as intake:
        await console.listen(intake)
