"""`threadkeep import hermes`."""

from contextlib import aclosing
from pathlib import Path

from agent.errors import ThreadkeepError
from gateway.cli.stored import with_database
from gateway.config.home import Config, Home
from gateway.conversation.conversation import SYSTEM
from gateway.models.describe import pluralise
from gateway.ops.importing.hermes_history import read_lineages
from gateway.ops.importing.hermes_settings import bring_settings
from gateway.store import imported
from gateway.store.db.database import Database


def run_import(folder: Path) -> None:
    """Bring over the history and settings of the Hermes home in `folder`."""
    theirs = Home(folder)
    ours = Home.find()
    if not (theirs.database.exists() or theirs.config_file.exists()):
        raise ThreadkeepError(f"{folder} is no home of Hermes. Name its folder after the command.")
    if folder.resolve() == ours.path.resolve():
        raise ThreadkeepError("Point THREADKEEP_HOME at a folder other than Hermes's own.")

    async def import_history(config: Config, database: Database) -> list[imported.Added]:
        if not theirs.database.exists():
            return []
        async with aclosing(read_lineages(theirs.database)) as lineages:
            return [await imported.add(database, lineage, SYSTEM) async for lineage in lineages]

    added = with_database(import_history, create=True)
    sessions = sum(each.sessions for each in added)
    messages = sum(each.messages for each in added)
    print(f"Added {pluralise(sessions, 'session')} and {pluralise(messages, 'message')}.")
    print(*bring_settings(theirs, ours), sep="\n")
    print("Skills, memory files, cron jobs, pairings and logins are not brought over.")
