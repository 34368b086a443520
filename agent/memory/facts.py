"""Finding durable facts in what people have said."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agent.compaction import prompts
from agent.compaction.fit import excerpt
from agent.compaction.summary import Summariser
from agent.messages import Message, is_by_person, note, text_of
from agent.providers.wire import Request
from agent.redaction import MASK, redact
from agent.tokens import estimate_tokens_rough

_ANSWER = re.compile(r"## New Facts(.*?)(?:## Outdated Facts(.*))?\Z", re.DOTALL)
_ITEM = re.compile(r"^[-*] +(\S.*?)\s*$", re.MULTILINE)
_LONGEST_FACT = 300
_MOST_FACTS = 20
_LONGEST_MESSAGE = 2_000  # More than this is pasted material.
_LONGEST_CUE = 200
_LARGEST_BATCH = 30_000


@dataclass(frozen=True)
class ExtractedFacts:
    new: list[str]
    outdated: list[str]


def batches(messages: Sequence[Message], window: int) -> Iterator[tuple[str, int]]:
    """People's words, in texts that fit the window, each with the id of its last message.

    Tool results stay out, so that no file or page can plant a memory.
    """
    room = min(window // 3, _LARGEST_BATCH)
    text, tokens, last, cue = "", 0, 0, ""
    for message in messages:
        if message["role"] == "assistant" and text_of(message):
            cue = f"(assistant: …{text_of(message)[-_LONGEST_CUE:]})\n"
        if not is_by_person(message):
            continue
        said = excerpt(text_of(message), min(_LONGEST_MESSAGE, room // 2), None)
        entry, cue = redact(f"{cue}{message.get('header', '[user]')} {said}\n"), ""
        size = estimate_tokens_rough(entry)
        if text and tokens + size > room:
            yield text, last
            text, tokens = "", 0
        text, tokens, last = text + entry, tokens + size, message["id"]
    if text:
        yield text, last


async def extract(summariser: Summariser, chat: str, known: Sequence[str]) -> ExtractedFacts:
    """An answer in any other form than the one asked for counts as no findings."""
    remembered = "\n".join(f"{number}. {fact}" for number, fact in enumerate(known, 1))
    asked = f"<remembered>\n{remembered}\n</remembered>\n<chat>\n{chat}</chat>\nList the facts."
    model = summariser.model
    request = Request(
        [note("system", prompts.FACTS), note("user", asked)],
        max_tokens=min(model.limits.window // 8, 4_000),
        retry_seconds=0,
    )
    reply = await summariser.ask(model, request, "memory")
    answer = _ANSWER.search(reply.text)
    if not answer or reply.stop != "end":
        return ExtractedFacts([], [])
    new = [fact for fact in _ITEM.findall(redact(answer[1])) if _is_usable(fact)]
    numbers = re.findall(r"^[-*] +(\d+)\b", answer[2] or "", re.MULTILINE)
    outdated = [fact for number, fact in enumerate(known, 1) if str(number) in numbers]
    return ExtractedFacts(new[:_MOST_FACTS], outdated)


def _is_usable(fact: str) -> bool:
    filler = fact.lower().strip(".()") in ("none", "n/a", "one fact a line")
    return not filler and len(fact) <= _LONGEST_FACT and MASK not in fact
