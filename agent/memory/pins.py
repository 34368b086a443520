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
_MAX_FACT_TOKENS = 1_500  # For all facts together.


def fit_facts(standing: Standing, window: int) -> Standing:
    """Keep the newest facts that the window has room for."""
    room = min(window // 32, _MAX_FACT_TOKENS)
    facts = []
    for fact in standing["facts"]:
        room -= estimate_tokens_rough(fact) + 2
        if room < 0:
            break
        facts.append(fact)
    return {**standing, "facts": facts}


def last_announced(messages: Sequence[Message]) -> Standing:
    """The rules, goal and facts as the model was last told them."""
    return next((m["standing"] for m in reversed(messages) if "standing" in m), NO_STANDING)


def restate_standing(
    messages: Sequence[Message], standing: Standing, keep_notes: bool = False
) -> list[Message]:
    """Write `standing` into the system prompt, and remove the notes that announced changes.

    With `keep_notes` they stay, as ordinary messages. Either way this starts a new prefix.
    """
    system, *rest = messages
    if system["role"] != "system":
        return list(messages)
    if standing != last_announced([system]):
        system = {**with_second_block(system, describe_standing(standing)), "standing": standing}
    staying = [message for message in rest if keep_notes or "standing" not in message]
    return [system, *(without(message, "standing") for message in staying)]


def announce_changes(before: Standing, now: Standing) -> list[Message]:
    """The exchange that tells the model what has changed, if anything has."""
    text = _describe_changes(before, now)
    if not text:
        return []
    exchange = [note("user", f"[Standing notes]\n{text}"), note("assistant", "Noted.")]
    return [{**message, "standing": now} for message in exchange]


def describe_standing(standing: Standing) -> str:
    return _describe_changes(NO_STANDING, standing)


def _describe_changes(before: Standing, now: Standing) -> str:
    goal = f"The user's standing goal: {now['goal']}" if now["goal"] else _NO_GOAL
    persona = f"Your persona in this chat: {now['persona'] or 'none in particular.'}"
    parts = [
        persona if now["persona"] != before["persona"] else "",
        _list_new(_RULES, now["pins"], before["pins"]),
        _list_new("The user has withdrawn these rules:", before["pins"], now["pins"]),
        goal if now["goal"] != before["goal"] else "",
        _list_new(_FACTS, now["facts"][::-1], before["facts"]),
    ]
    return "\n\n".join(filter(None, parts))


def _list_new(heading: str, items: list[str], known: list[str]) -> str:
    """The items that are not among `known`, under the heading. Empty if there are none."""
    lines = [f"- {item}" for item in items if item not in known]
    return "\n".join([heading, *lines]) if lines else ""
