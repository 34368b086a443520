"""One table of commands feeds the dispatcher, /help, both platforms' menus and the docs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from difflib import get_close_matches

from gateway.commands import (
    context,
    data,
    history,
    people,
    redo,
    session,
    standing,
    tools,
    usage,
    window,
)
from gateway.commands.invocation import Invocation
from gateway.conversation.turn import Turn
from gateway.envelopes import Post, command_name


@dataclass(frozen=True)
class Command:
    name: str
    argument: str
    summary: str
    run: Callable[[Invocation], Awaitable[str | Post]]
    slow: bool = False  # /stop interrupts it.
    private: bool = False
    owner: bool = False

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
        Command("compress", "[focus]", "Summarise older messages now", context.compress, slow=True),
        Command("uncompress", "", "Undo the last compaction", context.uncompress),
        Command("context", "", "Show what fills the window, and the summary", window.context),
        Command("usage", "", "Show tokens, cache hits and cost", usage.usage),
        Command("model", "[name]", "Show or switch this chat's model", context.model),
        Command("stop", "", "Stop the current work", session.stop),
        Command("retry", "", "Answer the last message again", redo.retry, slow=True),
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
        Command("approve", "<code>", "Let the agent do what it has asked", tools.approve),
        Command("deny", "<code>", "Refuse what the agent has asked", tools.deny),
        Command(
            "terminal",
            "[switch]",
            "Turn this chat's terminal on or off",
            tools.terminal,
            owner=True,
        ),
        Command("export", "[format]", "Send the conversation as a file", data.export),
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


def is_known(text: str) -> bool:
    return command_name(text) in COMMANDS


def is_slow(name: str) -> bool:
    return name in COMMANDS and COMMANDS[name].slow


async def run(turn: Turn, *, stopped: bool) -> str | Post:
    word, *rest = turn.item.message.text.split(maxsplit=1)
    name = word[1:].lower()
    if name not in COMMANDS:
        guess = "".join(
            f" Did you mean /{close}?" for close in get_close_matches(name, COMMANDS, 1)
        )
        return f"There is no /{name}.{guess} /help lists the commands."
    command, invocation = COMMANDS[name], Invocation(turn, "".join(rest).strip(), stopped)
    if command.private and not invocation.message.private:
        return f"Send /{name} to me in private."
    if command.owner and await invocation.services.gate.role(invocation.message) != "owner":
        return f"Only an owner can use /{name}."
    return await command.run(invocation)
