"""How each chat command is sent, and what it may answer."""

from gateway.commands.table import COMMANDS

NO_REQUEST = "There is no message to go back to"
NOT_WAITING = "Nothing with that code"
_MODEL = r"Model: "
_FACTS = "I remember"

# For each command, its arguments, and the pattern with which the reply to each begins.
# None stands for a reply that follows from the reference's state.
# `{title}` is a new title, `{old_title}` an earlier one, and `{topic}` that of an earlier message.
_USES = {
    "start": {"": "Hello"},
    "help": {"": "/start – "},
    "new": {"": "Started a new session"},
    "status": {"": "Session: "},
    "compress": dict.fromkeys(["", "the numbers"], "Compacted from|Nothing to compact"),
    "uncompress": {"": "The last compaction is undone|This session has no compaction|Nothing has"},
    "context": {"": r"\S*┃"},
    "usage": {"": "This session\nTokens|No model has been called"},
    "model": {
        "": _MODEL,
        "default": f"{_MODEL}(?!other-model)",
        "other-model": f"{_MODEL}other-model",
    },
    "reasoning": {"": "Reasoning: ", "low": "Reasoning: low", "default": "Reasoning: left to"},
    "stop": {"": r"Stopped\.|Nothing was running"},
    "retry": {"": None},
    "undo": {"": None},
    "title": {"{title}": None},
    "search": {"{topic}": r"Nothing found|\d{4}-\d\d-\d\d\n"},
    "sessions": {"": r"1\. |… and \d+ before"},
    "resume": {"{old_title}": None},
    "pin": {"Be brief.": r"Pinned\. ", "Use metric units.": r"Pinned\. "},
    "pins": {"": "Pinned rules|No rules are pinned"},
    "unpin": {"all": "Unpinned: |No rules are pinned"},
    "goal": {"Plan a trip": "Goal: Plan a trip", "clear": "This session has no goal"},
    "memory": {"": _FACTS},
    "forget": {"all": f"Forgotten: |{_FACTS} no facts"},
    "persona": {"A poet": "Persona: A poet", "clear": "This chat has no persona"},
    "timezone": {"Asia/Tokyo": "Time zone: Asia/Tokyo", "UTC": "Time zone: UTC"},
    "reminders": {
        "": r"No reminders are set|\d+\. \w+ \d{4}-",
        "cancel all": r"Cancelled\.|Nothing matches",
    },
    "approve": {"0": NOT_WAITING},
    "deny": {"0": NOT_WAITING},
    "terminal": {"": "The terminal is o", "on": "The terminal is on", "off": "The terminal is off"},
    "export": dict.fromkeys(["markdown", "json"], r"conversation\.\w+$|Nothing has been said"),
    "erase": {"": "This deletes our whole conversation"},
    "link": {"": "Within ten minutes"},
    "claim": {"0": "That code is unknown"},
    "pair": {"": "Waiting:"},
    "unpair": {"nobody": "⚠️ Give the id of one paired person"},
}


def uses_of(name, private):
    """The arguments of a command in the table, each with its reply in that kind of chat."""
    assert name in _USES, f"/{name} is new. Say in {__name__} how it is used."
    if COMMANDS[name].private and not private:
        return dict.fromkeys(_USES[name], f"Send /{name} to me in private")
    return _USES[name]
