"""One table of commands feeds the dispatcher, /help, both platforms' menus and the docs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto

from gateway.commands import (
    context,
    data,
    history,
    models,
    people,
    redo,
    session,
    standing,
    tools,
    usage,
    window,
)
from gateway.commands.invocation import Invocation
from gateway.envelopes import Incoming, Post, command_name
from gateway.store.effects import Effect

# It takes an `Invocation`, and then whichever parts it uses. See `CommandRunner`.
CommandHandler = Callable[..., Awaitable[str | Post | Effect]]


class MidTurn(Enum):
    """What a command does as it arrives, without waiting for the turn that is running."""

    INTERRUPT = auto()  # It ends that turn, and then has its own.
    APPROVE = auto()  # It answers the question that the turn waits on, and needs no handler.
    DENY = auto()


@dataclass(frozen=True)
class Command:
    """A chat command: how it is listed, what runs it, and who may send it."""

    name: str
    argument: str  # As /help shows it: <required> or [optional].
    summary: str
    handler: CommandHandler | None = None
    mid_turn: MidTurn | None = None
    interruptible: bool = False  # It may take long, so an interrupt ends it.
    private: bool = False  # Only in a private chat.
    owner: bool = False  # Only for an owner.

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.argument}".strip()


async def _help(_: Invocation) -> str:
    return "\n".join(f"{command.usage} – {command.summary}" for command in COMMANDS.values())


COMMANDS = {
    command.name: command
    for command in [
        Command("start", "", "Say hello", session.start),
        Command("help", "", "List the commands", _help),
        Command("new", "", "Start afresh; the old messages stay searchable", session.new),
        Command(
            "status", "", "Show the session, the model and how full the window is", context.status
        ),
        Command(
            "compress",
            "[focus]",
            "Summarise older messages now",
            context.compress,
            interruptible=True,
        ),
        Command("uncompress", "", "Undo the last compaction", redo.uncompress),
        Command("context", "", "Show what fills the window, and the summary", window.context),
        Command("usage", "", "Show tokens, cache hits and cost", usage.usage),
        Command(
            "model", "[name]", "Show or switch this chat's model", models.model, interruptible=True
        ),
        Command(
            "reasoning", "[level]", "Show or set how hard the model thinks here", models.reasoning
        ),
        Command("stop", "", "Stop the current work", session.stop, mid_turn=MidTurn.INTERRUPT),
        Command("retry", "", "Answer the last message again", redo.retry, interruptible=True),
        Command("undo", "", "Take back the last exchange", redo.undo),
        Command("title", "[text]", "Show or set the session's title", session.title),
        Command("search", "<words>", "Search everything said in this chat", history.search),
        Command("sessions", "", "List this chat's sessions", history.sessions),
        Command("resume", "<session>", "Go back to an earlier session", history.resume),
        Command("pin", "<rule>", "Keep a rule in force, word for word", standing.pin),
        Command("pins", "", "List the pinned rules", standing.pins),
        Command("unpin", "<rule>", "Remove a pinned rule", standing.unpin),
        Command("goal", "[text]", "Show, set or clear the session's goal", standing.goal),
        Command("memory", "", "List the facts that I remember", standing.memory),
        Command("forget", "<fact>", "Remove a remembered fact", standing.forget),
        Command("persona", "[text]", "Show, set or clear this chat's persona", standing.persona),
        Command("timezone", "[zone]", "Show or set this chat's time zone", session.timezone),
        Command("reminders", "[cancel]", "List or cancel reminders", tools.reminders),
        Command(
            "approve", "<code>", "Let the agent do what it has asked", mid_turn=MidTurn.APPROVE
        ),
        Command("deny", "<code>", "Refuse what the agent has asked", mid_turn=MidTurn.DENY),
        Command(
            "terminal",
            "[switch]",
            "Turn this chat's terminal on or off",
            tools.terminal,
            owner=True,
        ),
        Command(
            "export", "[format]", "Send the conversation as a file", data.export, interruptible=True
        ),
        Command(
            "erase", "[code]", "Delete your data, after a confirmation", data.erase, private=True
        ),
        Command(
            "link", "[code]", "Continue this conversation elsewhere", people.link, private=True
        ),
        Command("claim", "<code>", "Become the owner", people.claim, private=True),
        Command(
            "pair", "[code]", "List or approve pairings", people.pair, private=True, owner=True
        ),
        Command(
            "unpair", "<person>", "Take a pairing back", people.unpair, private=True, owner=True
        ),
    ]
}


def command_in(message: Incoming) -> Command | None:
    """The command that a message is, if the table has it."""
    return COMMANDS.get(command_name(message.text) or "")


def acts_in_mid_turn(message: Incoming) -> bool:
    command = command_in(message)
    return command is not None and command.mid_turn is not None


def interrupts_turn(message: Incoming) -> bool:
    command = command_in(message)
    return command is not None and command.mid_turn is MidTurn.INTERRUPT


def is_interruptible(message: Incoming) -> bool:
    command = command_in(message)
    return command is not None and command.interruptible
