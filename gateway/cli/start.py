"""`threadkeep run`, `worker` and `chat`."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from agent.errors import ThreadkeepError
from gateway.cli.stored import open_beside_daemon
from gateway.config.home import Config, Home
from gateway.config.platforms import PLATFORMS
from gateway.models.auto_provider import NoModel
from gateway.models.endpoints import main_endpoint
from gateway.models.registry import Say
from gateway.platforms import build_adapters
from gateway.platforms.base import Platform
from gateway.run import Serve, open_daemon, open_gateway, open_leader, open_worker
from gateway.runtime import allocator, threads
from gateway.runtime.logs import start_logging

log = logging.getLogger(__name__)

OpenProcess = Callable[[Config, Sequence[Platform], Say], AbstractAsyncContextManager[Serve]]

_CHAT_GRACE_SECONDS = 5


def run_daemon() -> None:
    config = _with_platforms()
    if config.settings.database.url:  # A second gateway is welcome there: it stands by.
        _serve(open_leader, config)
        return
    with config.home.lock_for("run"):
        _serve(open_daemon, config)


def run_worker() -> None:
    config = _with_platforms()
    if not config.settings.database.url:
        raise ThreadkeepError(
            "Workers need PostgreSQL. Set `database.url`, or use `threadkeep run` alone."
        )
    _serve(open_worker, config)


def _with_platforms() -> Config:
    config = Home.find().load()
    if not config.settings.platforms:
        variables = " or ".join(spec.token_variable for spec in PLATFORMS.values())
        raise ThreadkeepError(
            f"No bot token is set. Run `threadkeep setup`, or set {variables}. "
            "`threadkeep chat` needs none."
        )
    config.home.use_for_tokenizer_cache()
    start_logging(logging.INFO, config.settings.logging.format)
    return config


def _serve(open_process: OpenProcess, config: Config) -> None:
    async def run() -> None:
        threads.share_fairly()
        allocator.return_large_blocks()
        async with open_process(config, build_adapters(config.settings), _say) as serve:
            gc.freeze()  # What has been loaded stays for good, so collections need not visit it.
            await serve(_stop_on_signals())

    with suppress(asyncio.CancelledError):
        asyncio.run(run())


def _stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for each in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # Windows has no such handlers.
            loop.add_signal_handler(each, _on_signal, stop, asyncio.current_task())
    return stop


def _on_signal(stop: asyncio.Event, daemon: asyncio.Task[None] | None) -> None:
    """The first signal lets running turns finish, and the second does not."""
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
    if sys.platform != "win32":  # Suspended by Ctrl-Z, it could hold locks that the daemon needs.
        signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    with config.home.lock_for("chat"):
        asyncio.run(_chat(config))


async def _chat(config: Config) -> None:
    from gateway.platforms.console import Console

    async with open_beside_daemon(config):
        pass  # The gateway would upgrade the database whoever else is using it.
    console = Console(config.home.path / "downloads")
    try:
        main_endpoint(config)
    except NoModel:
        console.say("No model key is set, so an embedded model will answer.")
        local = config.settings.model.model_copy(update={"provider": "local"})
        config = replace(config, settings=config.settings.model_copy(update={"model": local}))
    async with open_gateway(config, [console], console.say, grace=_CHAT_GRACE_SECONDS) as gateway:
        await console.listen(gateway.intake)
