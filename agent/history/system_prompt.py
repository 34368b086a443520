"""The system prompt's two blocks: one that never changes, and one rebuilt at a compaction."""

from agent.messages import Json, Message

SECOND_BLOCK = "changing"  # Flags the second block, which stays behind the cache breakpoint.

COMPACTION_NOTE = (
    "Earlier parts of this conversation have been replaced by a summary. "
    "Build on the work that it records instead of doing it again."
)


def first_block(system: Message) -> Message:
    """The system prompt without its second block."""
    return {**system, "content": [part for part in _parts(system) if not part.get(SECOND_BLOCK)]}


def with_compaction_note(system: Message) -> Message:
    """End the second block with the compaction note, unless it is there already."""
    text = _second_block(system)
    if text.endswith(COMPACTION_NOTE):
        return system
    return _replace_second_block(system, text, COMPACTION_NOTE)


def with_second_block(system: Message, text: str) -> Message:
    """Rebuild the second block. A compaction note that it has stays at its end."""
    compacted = _second_block(system).endswith(COMPACTION_NOTE)
    return _replace_second_block(system, text, COMPACTION_NOTE if compacted else "")


def _parts(system: Message) -> list[Json]:
    content = system.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _second_block(system: Message) -> str:
    return "".join(part["text"] for part in _parts(system) if part.get(SECOND_BLOCK))


def _replace_second_block(system: Message, *texts: str) -> Message:
    text = "\n\n".join(filter(None, texts))
    second = [{"type": "text", "text": text, SECOND_BLOCK: True}] if text else []
    return {**system, "content": [*_parts(first_block(system)), *second]}
