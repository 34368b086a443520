"""Finding durable facts in what people have said."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files

from agent.compaction.fit import excerpt
from agent.compaction.summary import Summariser
from agent.messages import Message, is_by_person, note, text_of
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.wire import Request
from agent.redaction import MASK, redact
from agent.tokens import estimate_tokens_rough

_PROMPT = files(__package__).joinpath("facts.txt").read_text(encoding="utf-8").strip()
_ANSWER = re.compile(r"## New Facts(.*?)(?:## Outdated Facts(.*))?\Z", re.DOTALL)
_ITEM = re.compile(r"^[-*] +(\S(?:.*\S)?)", re.MULTILINE)
_MAX_FACT_CHARS = 300
_MAX_NEW_FACTS = 20
_MAX_MESSAGE_CHARS = 2_000  # More than this is pasted material.
_MAX_CUE_CHARS = 200
_MAX_BATCH_TOKENS = 30_000
_MAX_CALLS = 32  # For one batch.
_PIECES = 4


@dataclass(frozen=True)
class ExtractedFacts:
    """What a model found in part of a chat: new facts, and known ones that it contradicts."""

    new: list[str]
    outdated: list[str]


def split_into_batches(messages: Sequence[Message], window: int) -> Iterator[tuple[list[str], int]]:
    """Yield what people said, in lists that fit the window, each with its last message's id.

    A message is preceded by a cue, the end of the reply before it, so that a short answer can be
    understood. Tool results stay out, so that no file or page can plant a memory.
    """
    room = min(window // 3, _MAX_BATCH_TOKENS)
    batch: list[str] = []
    batch_tokens = 0
    last_id = 0
    cue = ""
    for message in messages:
        if message["role"] == "assistant" and text_of(message):
            cue = f"(assistant: …{text_of(message)[-_MAX_CUE_CHARS:]})\n"
        if not is_by_person(message) or "refused" in message:
            continue
        said = excerpt(text_of(message), min(_MAX_MESSAGE_CHARS, room // 2), None)
        entry = redact(f"{cue}{message.get('header', '[user]')} {said}\n")
        cue = ""
        size = estimate_tokens_rough(entry)
        if batch and batch_tokens + size > room:
            yield batch, last_id
            batch = []
            batch_tokens = 0
        batch.append(entry)
        batch_tokens += size
        last_id = message["id"]
    if batch:
        yield batch, last_id


async def extract(
    summariser: Summariser, entries: Sequence[str], known: Sequence[str]
) -> ExtractedFacts:
    """Ask the summary model which facts in a batch are new, and which `known` ones are outdated.

    If a content filter refuses it, its halves are read apart, until only the cause is left out.
    That ends after a few calls, in case the filter refuses everything.
    """
    found = ExtractedFacts([], [])
    waiting = [entries]
    for _ in range(_MAX_CALLS):
        if not waiting:
            break
        part = waiting.pop()
        if read := await _read(summariser, "".join(part), known):
            found = ExtractedFacts(found.new + read.new, found.outdated + read.outdated)
        elif middle := len(part) // 2:
            waiting += [part[middle:], part[:middle]]
    return found


async def extract_in_pieces(summariser: Summariser, entries: Sequence[str]) -> ExtractedFacts:
    """`extract` in a few far smaller requests, which leave out what is known already."""
    size = math.ceil(len(entries) / _PIECES)
    new = []
    for start in range(0, len(entries), size):
        new += (await extract(summariser, entries[start : start + size], [])).new
    return ExtractedFacts(new, [])


async def _read(summariser: Summariser, chat: str, known: Sequence[str]) -> ExtractedFacts | None:
    """One reading, or None if it is refused. An answer in an unasked form counts as no findings."""
    remembered = "\n".join(f"{number}. {fact}" for number, fact in enumerate(known, 1))
    asked = f"<remembered>\n{remembered}\n</remembered>\n<chat>\n{chat}</chat>\nList the facts."
    model = summariser.model
    request = Request(
        [note("system", _PROMPT), note("user", asked)],
        max_tokens=min(model.limits.window // 8, 4_000),
        retry_seconds=0,
    )
    try:
        reply = await summariser.ask(model, request, "memory")
    except ProviderError as error:
        if error.kind is ErrorKind.FILTERED:
            return None
        raise
    if reply.stop == "refusal":
        return None
    answer = _ANSWER.search(reply.text)
    if not answer or reply.stop != "end":
        return ExtractedFacts([], [])
    new = [fact for fact in _ITEM.findall(redact(answer[1])) if _is_usable(fact)]
    numbers = re.findall(r"^[-*] +(\d+)\b", answer[2] or "", re.MULTILINE)
    outdated = [fact for number, fact in enumerate(known, 1) if str(number) in numbers]
    return ExtractedFacts(new[:_MAX_NEW_FACTS], outdated)


def _is_usable(fact: str) -> bool:
    filler = fact.lower().strip(".()") in ("none", "n/a", "one fact a line")
    return not filler and len(fact) <= _MAX_FACT_CHARS and MASK not in fact
