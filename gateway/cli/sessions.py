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

_PASSAGES = 5


def list_all() -> None:
    async def lines(config: Config, database: Database) -> list[str]:
        places, zone = await chats.addresses(database), ZoneInfo(config.settings.chat.timezone)
        return [
            f"{t.session.id}  {datetime.fromtimestamp(t.last_at, zone):%Y-%m-%d %H:%M}  "
            f"{places.get(t.session.conversation_id, '-')}  {pluralise(t.requests, 'message')}  "
            f"{t.name}"
            for t in await latest_first(database)
        ]

    _show("\n".join(with_database(lines)) or "There are no sessions yet.")


def show(session: str | None) -> None:
    _show(_exported(session, "markdown").decode().rstrip())


def export(session: str | None, form: str, output: Path | None) -> None:
    data = _exported(session, form)
    if output is None:
        sys.stdout.buffer.write(data)
        return
    try:
        output.touch(mode=0o600, exist_ok=False)
        output.write_bytes(data)
    except OSError as error:
        raise ThreadkeepError(f"{output} cannot be written: {error.strerror}.") from error


def find(words: str) -> None:
    async def results(config: Config, database: Database) -> list[str]:
        places = await chats.addresses(database)
        found = [
            (await retrieval.search(database, key, "", SearchQuery(words)), places[key])
            for key in places
        ]
        return [
            f"{place}\n{quote(each.passages[:_PASSAGES], 1_000, estimate_tokens_rough)}"
            for each, place in sorted(found, key=lambda pair: -pair[0].coverage)
            if each.passages
        ]

    _show("\n\n".join(with_database(results)) or "Nothing found. Try other words.")


def _exported(session: str | None, form: str) -> bytes:
    async def read(config: Config, database: Database) -> bytes:
        lineage = await find_lineage(database, session)
        said = await lineages.all_originals(database, lineage_id=lineage.session.lineage_id)
        return to_file(said, ZoneInfo(config.settings.chat.timezone), form)[1]

    return with_database(read)


def _show(text: str) -> None:
    print(strip_control(hide_known(text)))
