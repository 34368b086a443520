"""/context: what fills the window."""

from collections import Counter

from agent.context.context import Context
from agent.context.scheduler import DraftState
from agent.history.system_prompt import first_block
from agent.messages import Message, text_of
from agent.tokens import count_message, estimate_tokens_rough
from gateway.commands.invocation import Invocation
from gateway.models.describe import describe_trigger

_CELLS = 20
_FREE = "⬜"
_PARTS = {
    "System prompt and tools": "⬛",
    "Rules, goal and memory": "🟪",
    "Summary": "🟧",
    "Messages": "🟦",
    "Tool results": "🟩",
    "Recalled quotations": "🟨",
}
_DRAFT_STATES = {DraftState.WRITING: "being written", DraftState.READY: "ready"}
_FIXED, _STANDING, _SUMMARY, _MESSAGES, _RESULTS, _RECALLED = _PARTS


async def context(invocation: Invocation) -> str:
    agent = await invocation.conversation.agent()
    live = agent.context
    window = live.budget.window
    parts = _parts(live)
    summary = next((m for m in live.transcript.messages if "summary" in m), None)
    lines = [
        _bar(parts, window, live.budget.trigger),
        f"{live.tokens:,} of {window:,} tokens ({live.tokens / window:.0%})",
        *(f"{_PARTS[name]} {name}: {tokens:,}" for name, tokens in parts.items()),
        f"┃ {describe_trigger(live)}",
    ]
    state = await agent.scheduler.state() if agent.scheduler else None
    if state in _DRAFT_STATES:
        lines.append(f"The next summary is {_DRAFT_STATES[state]}.")
    lines += ["", f"Current summary:\n{_shown(summary)}" if summary else "There is no summary yet."]
    return "\n".join(lines)


def _parts(live: Context) -> dict[str, int]:
    """Estimated shares of the size that the provider has reported."""
    sizes = Counter({_FIXED: live.tool_tokens})
    for message in live.transcript.messages:
        size = count_message(message)
        recalled = estimate_tokens_rough(message.get("recalled", ""))
        fixed = count_message(first_block(message)) if message["role"] == "system" else 0
        sizes.update({_FIXED: fixed, _RECALLED: recalled})
        sizes[_part_of(message)] += size - fixed - recalled
    scale = live.tokens / sizes.total()
    return {name: round(sizes[name] * scale) for name in _PARTS if sizes[name] > 0}


def _part_of(message: Message) -> str:
    if "standing" in message:
        return _STANDING
    if message.get("origin") == "summary" or message["role"] == "system":
        return _SUMMARY  # Without rules, a second block holds only the note about the summary.
    return _RESULTS if message["role"] == "tool" else _MESSAGES


def _bar(parts: dict[str, int], window: int, trigger: int) -> str:
    """The window as a row of coloured cells, with a mark at the trigger."""
    cells: list[str] = []
    filled = 0
    for name, tokens in parts.items():
        filled += tokens
        cells += [_PARTS[name]] * (max(round(_CELLS * filled / window), 1) - len(cells))
    cells = (cells + [_FREE] * _CELLS)[:_CELLS]
    cells.insert(round(_CELLS * trigger / window), "┃")
    return "".join(cells)


def _shown(summary: Message) -> str:
    """A summary without its opening lines, which are addressed to the model."""
    return text_of(summary).partition("\n\n")[2] or text_of(summary)
