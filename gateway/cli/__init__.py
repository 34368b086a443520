"""The `threadkeep` command. Each subcommand imports what it needs, so that all start quickly."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.errors import ThreadkeepError
from agent.redaction import hide_known

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
config = typer.Typer(help="Read and change settings.", no_args_is_help=True)
app.add_typer(config, name="config")
pairing = typer.Typer(help="Let strangers in by their codes.")
app.add_typer(pairing, name="pairing")
sessions = typer.Typer(help="Read stored sessions.")
app.add_typer(sessions, name="sessions")
queue = typer.Typer(help="See what waits or was set aside, and retry it.")
app.add_typer(queue, name="queue")
imports = typer.Typer(help="Bring over settings and history.", no_args_is_help=True)
app.add_typer(imports, name="import")

Session = Annotated[str | None, typer.Argument(help="An id or a title. Default: the latest.")]


@app.callback(invoke_without_command=True)
def default(context: typer.Context) -> None:
    """An LLM agent for Telegram and Discord that keeps one conversation going for months.

    With no command it runs the daemon if a bot token is set, and the terminal chat otherwise.
    """
    if context.invoked_subcommand is None:
        from gateway.config.home import Home

        if Home.find().load().settings.platforms:
            run()
        else:
            chat()


@app.command()
def run() -> None:
    """Run the daemon for Telegram and Discord."""
    from gateway.cli.start import run_daemon

    run_daemon()


@app.command()
def worker() -> None:
    """Take turns as jobs from PostgreSQL, beside `run`."""
    from gateway.cli.start import run_worker

    run_worker()


@app.command()
def move(url: Annotated[str | None, typer.Argument(help="Default: database.url.")] = None) -> None:
    """Copy this home's SQLite database into an empty PostgreSQL one, and use that."""
    from gateway.cli.move import run_move

    run_move(url)


@app.command()
def chat() -> None:
    """Chat in the terminal. Piped input is read as one message a line."""
    from gateway.cli.start import run_chat

    run_chat()


@app.command()
def setup() -> None:
    """Choose a model, hosted or on this machine, and add bot tokens. Each is checked first."""
    from gateway.cli.setup import run_setup

    run_setup()


@app.command()
def login() -> None:
    """Log in to a ChatGPT plan, for `provider: openai-codex`."""
    from gateway.cli.login import run_login
    from gateway.config.home import Home

    home = Home.find()
    run_login(home)
    if home.load().settings.model.provider != "openai-codex":
        print("To use it: threadkeep config set model.provider openai-codex")


@app.command()
def plugins(
    name: Annotated[str | None, typer.Argument(help="The engine to select.")] = None,
) -> None:
    """List the context engines and where each comes from, or select one."""
    from gateway.cli.plugins import run_plugins

    run_plugins(name)


Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write the page.")]


@app.command()
def replay(
    file: Annotated[
        Path | None,
        typer.Argument(help="OpenAI chat messages as JSON or JSON Lines. Default: a sample."),
    ] = None,
    output: Output = Path("replay.html"),
    window: Annotated[
        int | None, typer.Option(min=1, help="In tokens. Default: your model's.")
    ] = None,
    engine: Annotated[str | None, typer.Option(help="Default: context.engine.")] = None,
    summarise: Annotated[
        bool,
        typer.Option(
            "--summarise", "--summarize", help="Ask the configured summariser, at its price."
        ),
    ] = False,
    conversation: Annotated[int, typer.Option(help="Which one, if the file has several.")] = 1,
) -> None:
    """Run a transcript through a context engine, and write a page about what happened."""
    from gateway.cli.reports import run_replay

    run_replay(
        file, output, window=window, engine=engine, summarise=summarise, conversation=conversation
    )


@app.command()
def report(
    session: Session = None,
    output: Output = Path("report.html"),
) -> None:
    """Write that page for a stored session."""
    from gateway.cli.reports import run_report

    run_report(session, output)


@app.command()
def doctor() -> None:
    """Check the settings, tokens, models, database and search index.

    The model is asked for a reply, a tool call and a summary, which costs a few tokens. A line
    with ✗ makes the exit code 1. One with ! is something that the bot can work without.
    """
    from gateway.cli.doctor import run_doctor

    raise typer.Exit(0 if run_doctor() else 1)


@app.command()
def backup(file: Annotated[str | None, typer.Argument(help="A file or a folder.")] = None) -> None:
    """Save the database, settings and workspaces. The daemon can keep running."""
    from gateway.cli.backups import back_up

    back_up(file)


@app.command()
def restore(file: Path) -> None:
    """Put a backup in place. What it replaces is kept beside it."""
    from gateway.cli.backups import restore

    restore(file)


@imports.command("hermes")
def import_hermes(
    folder: Annotated[Path, typer.Argument(envvar="HERMES_HOME", help="Its home.")] = Path(
        "~/.hermes"
    ),
) -> None:
    """Import from Hermes Agent. It is safe to repeat."""
    from gateway.cli.hermes import run_import

    run_import(folder.expanduser())


@sessions.callback(invoke_without_command=True)
def sessions_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        sessions_list()


@sessions.command("list")
def sessions_list() -> None:
    """List them, the latest first."""
    from gateway.cli.sessions import list_all

    list_all()


@sessions.command("show")
def sessions_show(session: Session = None) -> None:
    """Print everything said in one."""
    from gateway.cli.sessions import show

    show(session)


@sessions.command("search")
def sessions_search(words: list[str]) -> None:
    """Search every conversation."""
    from gateway.cli.sessions import find

    find(" ".join(words))


@sessions.command("export")
def sessions_export(
    session: Session = None,
    form: Annotated[str, typer.Option("--format", help="json or markdown.")] = "json",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new file.")] = None,
) -> None:
    """Write one out, as JSON Lines that `replay` takes."""
    from gateway.cli.sessions import export

    export(session, form, output)


@pairing.callback(invoke_without_command=True)
def pairing_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        pairing_list()


@pairing.command("list")
def pairing_list() -> None:
    """Show who is waiting and who is paired."""
    from gateway.cli.pairing import show

    show()


@pairing.command("approve")
def pairing_approve(code: str) -> None:
    """Let in whoever was given this code."""
    from gateway.cli.pairing import approve

    approve(code)


@pairing.command("revoke")
def pairing_revoke(who: Annotated[str, typer.Argument(help="An id from the list.")]) -> None:
    """Take a pairing back."""
    from gateway.cli.pairing import revoke

    revoke(who)


ItemIds = Annotated[list[int] | None, typer.Argument(help="Numbers from the list.")]
Every = Annotated[bool, typer.Option("--all", help="Everything that is set aside.")]


@queue.callback(invoke_without_command=True)
def queue_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        queue_list()


@queue.command("list")
def queue_list() -> None:
    """Show what waits, and what was set aside and why."""
    from gateway.cli.queue import show

    show()


@queue.command("retry")
def queue_retry(ids: ItemIds = None, every: Every = False) -> None:
    """Have the daemon try set-aside items again."""
    from gateway.cli.queue import retry

    retry(ids or [], every)


@queue.command("drop")
def queue_drop(
    ids: ItemIds = None,
    every: Every = False,
    platform: Annotated[
        str | None, typer.Option(help="Instead, all that waits for this removed platform.")
    ] = None,
) -> None:
    """Delete set-aside items for good."""
    from gateway.cli.queue import drop, drop_platform

    if not platform:
        drop(ids or [], every)
    elif ids or every:
        raise typer.BadParameter("Give --platform without numbers or --all.")
    else:
        drop_platform(platform)


@config.command("get")
def config_get(
    name: Annotated[
        str | None, typer.Argument(help="A setting or section, such as model.default.")
    ] = None,
) -> None:
    """Show the value in force. Secrets are masked."""
    from gateway.cli.settings import show

    show(name)


@config.command("set", context_settings={"ignore_unknown_options": True})
def config_set(
    name: str, value: Annotated[str, typer.Argument(help="`null` restores the default.")]
) -> None:
    """Change a setting in config.yaml, keeping your comments."""
    from gateway.cli.settings import change

    change(name, value)


def main() -> None:
    # httpx would load its own command line, which takes 5 MB and slows every start.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    atexit.register(gc.freeze)  # Python's last collection would take a fifth of a short command.
    try:
        app()
    except ThreadkeepError as error:
        sys.exit(hide_known(str(error)))
