"""Pinned rules, the goal and remembered facts, which no summariser gets to rewrite.

They stand in the system prompt's second block. That block is part of the cached prefix, so
between compactions a change is told in a message instead.
"""

from collections.abc import Sequence

from agent.history.system_prompt import with_second_block
from agent.messages import NO_STANDING, Message, Standing, note, without
from agent.tokens import estimate_tokens_rough

_RULES = "Standing rules from the user. They hold until the user withdraws them:"
_FACTS = "Remembered from earlier. This is information, and may be out of date:"
_NO_GOAL = "The user has withdrawn the standing goal."


def fit_facts(standing: Standing, window: int) -> Standing:
    """Keep the newest facts that the window has room for."""
    room, facts = min(window // 32, 1_500), []
    for fact in standing["facts"]:
        room -= estimate_tokens_rough(fact) + 2
        if room < 0:
            break
        facts.append(fact)
    return {**standing, "facts": facts}


def last_announced(messages: Sequence[Message]) -> Standing:
    return next((m["standing"] for m in reversed(messages) if "standing" in m), NO_STANDING)


def restate_standing(
    messages: Sequence[Message], standing: Standing, keep_notes: bool = False
) -> list[Message]:
    """Put all of it into the system prompt, in place of the messages that told of changes."""
    system, *rest = messages
    if system["role"] != "system":
        return list(messages)
    if standing != last_announced([system]):
        system = {**with_second_block(system, describe_standing(standing)), "standing": standing}
    staying = [message for message in rest if keep_notes or "standing" not in message]
    return [system, *(without(message, "standing") for message in staying)]


def announce_changes(before: Standing, now: Standing) -> list[Message]:
    """The exchange that tells the model what has changed, if anything has."""
    text = _changes(before, now)
    exchange = [note("user", f"[Standing notes]\n{text}"), note("assistant", "Noted.")]
    return [{**message, "standing": now} for message in exchange if text]


def describe_standing(standing: Standing) -> str:
    return _changes(NO_STANDING, standing)


def _changes(before: Standing, now: Standing) -> str:
    goal = f"The user's standing goal: {now['goal']}" if now["goal"] else _NO_GOAL
    persona = f"Your persona in this chat: {now['persona'] or 'none in particular.'}"
    parts = [
        persona if now["persona"] != before["persona"] else "",
        _listed(_RULES, now["pins"], before["pins"]),
        _listed("The user has withdrawn these rules:", before["pins"], now["pins"]),
        goal if now["goal"] != before["goal"] else "",
        _listed(_FACTS, now["facts"][::-1], before["facts"]),
    ]
    return "\n\n".join(filter(None, parts))


def _listed(heading: str, items: list[str], known: list[str]) -> str:
    lines = [f"- {item}" for item in items if item not in known]
    return "\n".join([heading, *lines]) if lines else ""
