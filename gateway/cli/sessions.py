"""`threadkeep sessions`."""

import sys
from datetime import datetime
from pathlib import Path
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
from gateway.reports.export import to_file
from gateway.store import chats, lineages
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
    _print_safely(_render(session, "markdown").decode().rstrip())


def export(session: str | None, form: str, output: Path | None) -> None:
    """Write a lineage to a new private file, or to standard output."""
    data = _render(session, form)
    if output is None:
        sys.stdout.buffer.write(data)
        return
    try:
        output.touch(mode=0o600, exist_ok=False)
        output.write_bytes(data)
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


def _render(session: str | None, form: str) -> bytes:
    async def read(config: Config, database: Database) -> bytes:
        lineage = await find_lineage(database, session)
        said = await lineages.all_originals(database, lineage_id=lineage.session.lineage_id)
        _, data = to_file(said, ZoneInfo(config.settings.chat.timezone), form)
        return data

    return with_database(read)


def _print_safely(text: str) -> None:
    print(strip_control(hide_known(text)))
