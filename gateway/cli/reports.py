"""`threadkeep replay` and `threadkeep report`."""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from agent.errors import ThreadkeepError
from agent.providers.connections import close_connections
from agent.redaction import redact
from gateway.cli.stored import find_lineage, with_database
from gateway.config.home import Config, Home
from gateway.config.schema import ContextSettings
from gateway.models.describe import pluralise
from gateway.reports import page
from gateway.reports.recording import Recording, read_recording
from gateway.reports.replay import Replay
from gateway.reports.report import Report, read_report
from gateway.runtime.logs import start_logging
from gateway.store.db.database import Database

_SAMPLE = Path(page.__file__).with_name("sample.jsonl")
_SAMPLE_WINDOW = 4_000

_stderr = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def run_replay(
    file: Path | None,
    output: Path,
    *,
    window: int | None,
    engine: str | None,
    summarise: bool,
    conversation: int,
) -> None:
    home = Home.find()
    config = _with_engine(home.load(), engine)
    recording = read_recording(file or _SAMPLE, conversation)
    _check_output(output, home.database, file or _SAMPLE)
    if recording.conversations_in_file > 1:
        total = recording.conversations_in_file
        _stderr.print(f"This is --conversation {conversation} of {total} in the file.")
    start_logging(logging.ERROR)
    home.use_for_tokenizer_cache()
    if not (file or window):
        window = _SAMPLE_WINDOW
    replay = Replay(config, _stderr.print, window, summarise)
    _write_page(asyncio.run(_replay_with_progress(replay, recording)), output)


def _with_engine(config: Config, engine: str | None) -> Config:
    chosen = {"context": ContextSettings(engine=engine)} if engine else {}
    return replace(config, settings=config.settings.model_copy(update=chosen))


async def _replay_with_progress(replay: Replay, recording: Recording) -> Report:
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=_stderr) as bar:
        task = bar.add_task("Replaying", total=len(recording.messages))
        try:
            return await replay.run(recording, lambda: bar.advance(task))
        finally:
            await close_connections()


def run_report(session: str | None, output: Path) -> None:
    async def read_stored(config: Config, database: Database) -> Report:
        lineage = await find_lineage(database, session)
        report = await read_report(database, lineage.session)
        return replace(report, title=redact(lineage.name), note=f"Session {lineage.session.id}.")

    _check_output(output, Home.find().database)
    _write_page(with_database(read_stored), output)


def _check_output(output: Path, *inputs: Path) -> None:
    """Refuse, before any work is done, a path that is unusable or is one of the `inputs`."""
    if output.resolve() in map(Path.resolve, inputs):
        raise ThreadkeepError(f"The page would overwrite {output}. Choose another --output.")
    if output.is_dir() or not output.parent.is_dir():
        raise ThreadkeepError(f"--output has to name a file in a folder that exists, not {output}.")


def _write_page(report: Report, output: Path) -> None:
    """Write the page and say where. It quotes the conversation, so only its owner may read it."""
    text = page.render(report)
    try:
        output.touch(0o600)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ThreadkeepError(f"{output} cannot be written: {error.strerror}.") from error
    requests = pluralise(len(report.requests), "request")
    compactions = pluralise(len(report.compactions), "compaction")
    print(f"{requests} and {compactions}: {output}")
