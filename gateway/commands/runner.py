"""Runs a command from the table, if its sender may."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from inspect import signature

from gateway.access.gate import Gate
from gateway.commands.invocation import Invocation
from gateway.commands.table import COMMANDS, CommandHandler
from gateway.conversation.turn import Turn
from gateway.envelopes import Post
from gateway.store import effects, inbox
from gateway.store.effects import Effect


class CommandRunner:
    """The table's commands, each bound to the parts that it uses.

    A handler names those parts as further parameters, such as `database: Database`. Each is looked
    up in `parts` by its type, so a part that is missing shows at start-up.

    A crash or a fault may have a handler run again, so it writes only what is safe to repeat, such
    as a setting. Any other change it returns in an `Effect`, which is committed with its reply.
    """

    def __init__(self, gate: Gate, parts: Mapping[type, object]) -> None:
        self._gate = gate
        self._handlers = {
            name: _bind(command.handler, parts)
            for name, command in COMMANDS.items()
            if command.handler
        }

    async def run(self, turn: Turn, stopped: bool) -> None:
        """Run the turn's command, and have its reply sent."""
        outcome = await self._call(turn, stopped)
        await _commit(turn, outcome)
        turn.delivery.wake(turn.item.message.chat)
        if isinstance(outcome, Effect) and outcome.afterwards:
            await outcome.afterwards()

    async def _call(self, turn: Turn, stopped: bool) -> str | Post | Effect:
        message = turn.item.message
        word, *rest = message.text.split(maxsplit=1)
        name = word[1:].lower()
        if name not in self._handlers:
            return _unknown(name)
        command = COMMANDS[name]
        if command.private and not message.private:
            return f"Send /{name} to me in private."
        if command.owner and await self._gate.role(message) != "owner":
            return f"Only an owner can use /{name}."
        return await self._handlers[name](Invocation(turn, "".join(rest).strip(), stopped))


async def _commit(turn: Turn, outcome: str | Post | Effect) -> None:
    if isinstance(outcome, Effect):
        reply = [] if outcome.reply is None else [outcome.reply]
        acknowledgement = effects.acknowledge(turn.item, *reply)
        await turn.conversation.transcript.apply(acknowledgement, *outcome.changes)
    else:
        post = Post(outcome) if isinstance(outcome, str) else outcome
        await inbox.finish(turn.database, turn.item, [post])


def _bind(handler: CommandHandler, parts: Mapping[type, object]) -> CommandHandler:
    _, *wanted = signature(handler).parameters.values()
    return partial(handler, **{each.name: parts[each.annotation] for each in wanted})


def _unknown(name: str) -> str:
    guess = "".join(f" Did you mean /{close}?" for close in get_close_matches(name, COMMANDS, 1))
    return f"There is no /{name}.{guess} /help lists the commands."
