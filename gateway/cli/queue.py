"""`threadkeep queue`."""

import time
from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import typer

from agent.errors import ThreadkeepError
from gateway.cli.stored import with_database, without_daemon
from gateway.config.home import Config
from gateway.envelopes import CONSOLE, Chat
from gateway.models.describe import pluralise
from gateway.platforms.console import strip_control
from gateway.store import requeue, retiring, set_aside, waits
from gateway.store.db.database import Database
from gateway.store.set_aside import Entry
from gateway.store.waits import Wait

# It may have a token that this shell lacks.
_DAEMON_RUNS = "A daemon is running, and may still serve that platform. Stop it first."


def show() -> None:
    """Print what waits in the queues, and what they have set aside."""

    async def read_lines(config: Config, database: Database) -> list[str]:
        zone = ZoneInfo(config.settings.chat.timezone)
        now = time.time()
        found = await waits.in_queues(database, now)
        waiting = [_describe_wait(wait, now) for wait in found]
        unserved = {wait.chat.platform for wait in found} - _served(config)
        aside = [_describe_entry(entry, zone) for entry in await set_aside.entries(database)]
        return [
            "Waiting:" if waiting else "Nothing is waiting.",
            *waiting,
            *map(_describe_unserved, sorted(unserved)),
            "Set aside:" if aside else "Nothing is set aside.",
            *aside,
        ]

    print(strip_control("\n".join(with_database(read_lines))))


def _served(config: Config) -> set[str]:
    return {CONSOLE, *config.settings.platforms}


def _describe_unserved(platform: str) -> str:
    return (
        f"This shell has no token for {platform}, though the daemon may have one. "
        f"Only if {platform} is gone for good, stop the daemon and use "
        f"`threadkeep queue drop --platform {platform}`."
    )


def _describe_wait(wait: Wait, now: float) -> str:
    items = pluralise(wait.count, "item")
    return f"  {wait.queue:9}  {wait.chat}  {items}, the oldest for {now - wait.since:,.0f} s"


def _describe_entry(entry: Entry, zone: ZoneInfo) -> str:
    when = f"{datetime.fromtimestamp(entry.at, zone):%Y-%m-%d %H:%M}"
    chat = Chat(entry.platform, entry.chat_id or "?")
    state = "to be retried" if entry.retry else pluralise(entry.attempts, "attempt")
    return f"  {entry.id}  {when}  {entry.queue:9}  {chat}  {entry.reason} ({state})"


def retry(ids: Sequence[int], every: bool) -> None:
    """Mark items for the daemon to retry."""

    async def mark(_: Config, database: Database) -> int:
        chosen = await _choose(database, ids, every)
        refused = await requeue.refusals(database, chosen)
        lines = [f"{each} is not retried: {refused[each]}." for each in sorted(refused)]
        if len(refused) == len(chosen):
            raise ThreadkeepError("\n".join(lines))
        for line in lines:
            print(line)
        await set_aside.ask_for_retry(database, chosen - refused.keys())
        return len(chosen) - len(refused)

    items = pluralise(with_database(mark), "item")
    print(f"{items} will be retried: within seconds if the daemon runs, or else at its next start.")


def drop(ids: Sequence[int], every: bool) -> None:
    """Delete items for good."""

    async def delete(_: Config, database: Database) -> int:
        chosen = await _choose(database, ids, every)
        await set_aside.drop(database, chosen)
        return len(chosen)

    print(f"Dropped {pluralise(with_database(delete), 'item')}.")


def drop_platform(platform: str) -> None:
    """Delete what waits for a platform that has been removed, after a confirmation."""

    async def count(config: Config, database: Database) -> list[int]:
        if platform in _served(config):
            raise ThreadkeepError(f"{platform} is still served, so what waits for it is kept.")
        async with without_daemon(config, _DAEMON_RUNS, database):
            return await retiring.count_waiting(database, platform)

    async def delete(config: Config, database: Database) -> int:
        async with without_daemon(config, _DAEMON_RUNS, database):
            return await retiring.drop_waiting(database, platform)

    messages, replies, reminders = with_database(count)
    if not (messages or replies or reminders):
        raise ThreadkeepError(f"Nothing waits for {platform}. See `threadkeep queue`.")
    print(
        f"Waiting for {platform}: {pluralise(messages, 'message')}, "
        f"{replies:,} {'reply' if replies == 1 else 'replies'} "
        f"and {pluralise(reminders, 'reminder')}. A daemon with its token would still serve them."
    )
    typer.confirm("Delete them for good?", abort=True)
    print(f"Dropped {pluralise(with_database(delete), 'item')}.")


async def _choose(database: Database, ids: Sequence[int], every: bool) -> set[int]:
    if bool(ids) == every:
        raise ThreadkeepError("Give either the numbers that `threadkeep queue` lists, or --all.")
    known = {entry.id for entry in await set_aside.entries(database)}
    if unknown := ", ".join(str(each) for each in ids if each not in known):
        raise ThreadkeepError(f"Nothing is set aside as {unknown}. See `threadkeep queue`.")
    if not known:
        raise ThreadkeepError("Nothing is set aside.")
    return known if every else set(ids)
