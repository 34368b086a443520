"""Commands about what outlasts the messages: pinned rules, the goal and memory."""

import re
from collections.abc import Sequence

from gateway.commands.invocation import Invocation
from gateway.config.home import Config
from gateway.conversation.fact_learner import FactLearner
from gateway.store import standing
from gateway.store.effects import Effect, deferred

_NO_PINS = "No rules are pinned. /pin <rule> keeps one in force, word for word."
_NO_FACTS = "I remember no facts here yet. I look for them before a compaction and on /new."
_WITHDRAWALS = ("clear", "off", "none")
_LEARNING_SECONDS = 10


async def pin(invocation: Invocation) -> str:
    if not invocation.argument:
        return "Say what to pin, as in: /pin Always answer in British English."
    await invocation.conversation.rules.pin(invocation.argument)
    return "Pinned. It stays in force, word for word, until you /unpin it."


async def pins(invocation: Invocation) -> str:
    pinned = (await invocation.transcript.standing())["pins"]
    return f"Pinned rules:\n{_numbered(pinned)}" if pinned else _NO_PINS


async def unpin(invocation: Invocation) -> str | Effect:
    pinned = (await invocation.transcript.standing())["pins"]
    if not pinned:
        return _NO_PINS
    chosen = _choose(invocation.argument, pinned)
    if not chosen:
        return f"Say which rule: /unpin <number>, some of its words, or all.\n{_numbered(pinned)}"
    removal = deferred(standing.change, invocation.transcript.session, "pin", [], remove=chosen)
    return Effect("\n".join(f"Unpinned: {rule}" for rule in chosen), [removal])


async def goal(invocation: Invocation) -> str:
    if invocation.argument.lower() in _WITHDRAWALS:
        await invocation.conversation.rules.set("goal", "")
        return "This session has no goal now."
    if invocation.argument:
        await invocation.conversation.rules.set("goal", invocation.argument)
    if current := (await invocation.transcript.standing())["goal"]:
        return f"Goal: {current}\nIt holds for this session. /goal clear removes it."
    return "This session has no goal. Set one with /goal <text>."


async def persona(invocation: Invocation) -> str:
    if invocation.argument:
        cleared = invocation.argument.lower() in _WITHDRAWALS
        await invocation.conversation.rules.set("persona", "" if cleared else invocation.argument)
    if current := (await invocation.transcript.standing())["persona"]:
        return f"Persona: {current}\n/persona clear goes back to the usual one."
    return "This chat has no persona. Give me one, as in: /persona A patient chess coach."


async def memory(invocation: Invocation, config: Config, learner: FactLearner) -> str:
    done = await learner.wait_for(invocation.conversation.id, _LEARNING_SECONDS)
    if facts := await _facts(invocation):
        text = f"I remember:\n{_numbered(facts)}\n/forget <number> removes one."
    else:
        enabled = config.settings.memory.facts
        text = _NO_FACTS if enabled else "I remember no facts, as `memory.facts` is off."
    return text if done else f"{text}\nI am still reading the latest messages."


async def forget(invocation: Invocation) -> str | Effect:
    if not (facts := await _facts(invocation)):
        return _NO_FACTS
    if not (chosen := _choose(invocation.argument, facts)):
        return f"Say which fact: /forget <number>, some of its words, or all.\n{_numbered(facts)}"
    removal = deferred(standing.forget, invocation.transcript.session, chosen)
    forgotten = "\n".join(f"Forgotten: {fact}" for fact in chosen)
    return Effect(f"{forgotten}\nThe messages themselves are still stored.", [removal])


async def _facts(invocation: Invocation) -> list[str]:
    """The facts, oldest first, so that learning one does not renumber the others."""
    return (await invocation.transcript.standing())["facts"][::-1]


def _numbered(items: Sequence[str]) -> str:
    return "\n".join(f"{number}. {item}" for number, item in enumerate(items, 1))


def _choose(argument: str, items: Sequence[str]) -> list[str]:
    """The items that an argument names: `all`, a list of numbers, or words that they contain."""
    if argument.lower() == "all":
        return list(items)
    if re.fullmatch(r"[0-9]{1,4}(?:[ ,]+[0-9]{1,4})*", argument):
        numbers = set(map(int, re.findall("[0-9]+", argument)))
        chosen = [item for number, item in enumerate(items, 1) if number in numbers]
        return chosen if len(chosen) == len(numbers) else []
    words = re.compile(rf"(?<![a-z0-9]){re.escape(argument)}(?![a-z0-9])", re.IGNORECASE)
    exact = [item for item in items if item == argument]
    return exact or [item for item in items if argument and words.search(item)]
