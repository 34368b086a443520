"""`threadkeep sessions`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO
from zoneinfo import ZoneInfo

from agent.errors import ThreadkeepError
from agent.memory.passages import quote
from agent.redaction import hide_known
from agent.session.transcript import SearchQuery
from agent.tokens import estimate_tokens_rough
from gateway.cli.stored import find_lineage, latest_first, with_database
from gateway.config.home import Config
from gateway.models.describe import pluralise
from gateway.platforms.console import strip_control
from gateway.reports.export import Format
from gateway.store import chats, exports
from gateway.store.db.database import Database
from gateway.store.search import retrieval

_MAX_PASSAGES = 5  # These two are for each conversation.
_MAX_QUOTED_TOKENS = 1_000


def list_all() -> None:
    """Print a line for each lineage."""

    async def read_lines(config: Config, database: Database) -> list[str]:
        addresses = await chats.addresses(database)
        zone = ZoneInfo(config.settings.chat.timezone)
        return [
            f"{lineage.session.id}  {datetime.fromtimestamp(lineage.last_at, zone):%Y-%m-%d %H:%M}"
            f"  {addresses.get(lineage.session.conversation_id, '-')}"
            f"  {pluralise(lineage.requests, 'message')}  {lineage.name}"
            for lineage in await latest_first(database)
        ]

    _print_safely("\n".join(with_database(read_lines)) or "There are no sessions yet.")


def show(session: str | None) -> None:
    """Print a lineage as Markdown."""
    _render(session, "markdown", lambda data: sys.stdout.write(strip_control(data.decode())))


def export(session: str | None, form: str, output: Path | None) -> None:
    """Write a lineage to a new private file, or to standard output."""
    if output is None:
        _render(session, form, sys.stdout.buffer.write)
        return
    try:
        with _new_private_file(output) as file:
            _render(session, form, file.write)
    except OSError as error:
        raise ThreadkeepError(f"{output} cannot be written: {error.strerror}.") from error


def find(words: str) -> None:
    """Search every conversation, and print the best passages of each, the best match first."""

    async def search(config: Config, database: Database) -> list[str]:
        results = {
            address: await retrieval.search(
                database, conversation_id, "", SearchQuery(words, hidden_too=True)
            )
            for conversation_id, address in (await chats.addresses(database)).items()
        }
        sections = []
        for address in sorted(results, key=lambda address: -results[address].coverage):
            if passages := results[address].passages[:_MAX_PASSAGES]:
                quoted = quote(passages, _MAX_QUOTED_TOKENS, estimate_tokens_rough)
                sections.append(f"{address}\n{quoted}")
        return sections

    _print_safely("\n\n".join(with_database(search)) or "Nothing found. Try other words.")


def _render(session: str | None, form: str, write: Callable[[bytes], object]) -> None:
    """Write a lineage, a few messages at a time."""

    async def stream(config: Config, database: Database) -> None:
        encode = Format.named(form, ZoneInfo(config.settings.chat.timezone)).encode
        lineage_id = (await find_lineage(database, session)).session.lineage_id
        async for chunk in exports.read(database, encode, paced=False, lineage_id=lineage_id):
            write(chunk.data)

    with_database(stream)


@contextmanager
def _new_private_file(path: Path) -> Iterator[BinaryIO]:
    """Create a file, which is removed again unless it is written to its end."""
    path.touch(mode=0o600, exist_ok=False)
    try:
        with path.open("wb") as file:
            yield file
    except BaseException:
        path.unlink()
        raise


def _print_safely(text: str) -> None:
    print(strip_control(hide_known(text)))
