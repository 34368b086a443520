"""`threadkeep import hermes`."""

from pathlib import Path

from agent.errors import ThreadkeepError
from gateway.cli.stored import with_database
from gateway.config.home import Config, Home
from gateway.conversation.conversation import SYSTEM
from gateway.models.describe import pluralise
from gateway.ops.importing.hermes_history import lineages
from gateway.ops.importing.hermes_settings import bring_settings
from gateway.store import imported
from gateway.store.db.database import Database


def run_import(folder: Path) -> None:
    theirs, ours = Home(folder), Home.find()
    if not (theirs.database.exists() or theirs.config_file.exists()):
        raise ThreadkeepError(f"{folder} is no home of Hermes. Name its folder after the command.")
    if folder.resolve() == ours.path.resolve():
        raise ThreadkeepError("Point THREADKEEP_HOME at a folder other than Hermes's own.")

    async def history(config: Config, database: Database) -> list[tuple[int, int]]:
        found = lineages(theirs.database) if theirs.database.exists() else []
        return [await imported.add(database, lineage, SYSTEM) for lineage in found]

    added = with_database(history, create=True)
    sessions, messages = (sum(each[i] for each in added) for i in (0, 1))
    print(f"Added {pluralise(sessions, 'session')} and {pluralise(messages, 'message')}.")
    print(*bring_settings(theirs, ours), sep="\n")
    print("Skills, memory files, cron jobs, pairings and logins are not brought over.")
