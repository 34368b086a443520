"""What a model's name says: its family, its tier and its version.

    anthropic/claude-sonnet-4-5-20250929      gemini-3.5-flash-lite-preview
              family tier   version date      family version tier    stage

No vendor promises this form, so it is fit for suggestions and guesses only.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

_VENDOR = re.compile(r"^(.*/)?([a-z]+\.(?=[a-z]))*")  # `openai/`, `models/`, `us.anthropic.`
_DATE = re.compile(
    r"[-@](20\d\d-?\d\d-?\d\d|\d\d-20\d\d|0\d-\d\d|(?<=preview-)\d\d-\d\d|\d{4}|0\d\d)(?![a-z\d])"
)
_SIZE = re.compile(r"[ae]?(\d+x)?[\d.]+[bekm]")  # 70b, 8x7b, a22b, 128k
_NUMBERED = re.compile(r"([a-z]*)(\d+(?:[.p]\d+)*)([a-z]*)")  # 5.6, qwen3, k2p5, 4o
_PREVIEWS = frozenset({"preview", "exp", "experimental", "beta"})
# A model with one of these words does another job, so it is no relative of one without.
_OTHER_JOBS = frozenset(
    {"audio", "image", "live", "realtime", "transcribe", "translate", "tts", "voice"}
    | {"embed", "embedding", "guard", "moderation", "ocr", "oss", "robotics", "safeguard"}
)


@dataclass(frozen=True)
class ModelName:
    """A model's name, taken apart."""

    family: str  # claude, gpt, gpt-image
    tier: frozenset[str]  # sonnet; flash and lite; 70b. Often empty.
    version: tuple[int, ...]  # Empty if the name has none.
    date: str  # A snapshot's digits.
    is_preview: bool
    is_latest: bool  # An alias that follows the newest of its tier.


@lru_cache(maxsize=4_096)
def parse_name(name: str) -> ModelName:
    """Take a name apart. Its first word is the family, and its first numbers are the version."""
    bare = _VENDOR.sub("", name.strip().lower())
    date = "".join(_DATE.findall(bare)).replace("-", "")
    words, version = _split_version(re.findall(r"[a-z\d.]+", _DATE.sub("", bare)))
    rest = frozenset(words[1:])
    family = "-".join([*words[:1], *sorted(rest & _OTHER_JOBS)])
    tier = rest - _OTHER_JOBS - _PREVIEWS - {"latest"}
    return ModelName(family, tier, version, date, bool(rest & _PREVIEWS), "latest" in rest)


def _split_version(parts: list[str]) -> tuple[list[str], tuple[int, ...]]:
    """A name's words, and the numbers of its version, however they are written."""
    words: list[str] = []
    numbers: list[int] = []
    continues = False  # Whether the last part was of the version, as in 4-5.
    for part in parts:
        numbered = None if _SIZE.fullmatch(part) else _NUMBERED.fullmatch(part)
        if numbered and (not numbers or (continues and part.isdigit())):
            before, digits, after = numbered.groups()
            words += [word for word in (before, after) if word not in ("", "v")]
            numbers += [int(number[:9]) for number in re.split("[.p]", digits)]
            continues = True
        else:
            words.append(part)
            continues = False
    if numbers[1:] == [20]:  # grok-4.20 came between 4.1 and 4.3.
        numbers[1] = 2
    if numbers[1:] == [0]:
        numbers.pop()
    return words, tuple(numbers)


def is_same_model(one: str, other: str) -> bool:
    """Whether two names differ only in spelling, in stage, or in the date of one version.

    Where there is no version, as in mistral-large-2512, another date is another model.
    """
    a, b = parse_name(one), parse_name(other)
    same_release = a.version == b.version and (bool(a.version) or a.date == b.date)
    return a.family == b.family and a.tier == b.tier and same_release


def successors(name: str, offered: Sequence[str]) -> list[str]:
    """The offered names of the same family: those of the same tier first, and the newest first.

    Older models are among them, and so is the name itself if it is offered. A name with no tier
    does not prefer older ones with none, or gpt-4 would succeed gpt-5.5 ahead of gpt-6-sol.
    """
    wanted = parse_name(name)

    def rank(candidate: str) -> tuple[object, ...]:
        found = parse_name(candidate)
        is_older = found.version < wanted.version
        same_tier = found.tier == wanted.tier and (bool(wanted.tier) or not is_older)
        return (
            same_tier,
            same_tier and found.is_latest and not found.version,
            found.version,
            -len(found.tier ^ wanted.tier),
            not found.is_preview,
            not found.date,  # A name with no date follows the snapshots.
            found.date,
        )

    return sorted(_relatives(wanted, offered), key=rank, reverse=True)


def nearest(name: str, known: Sequence[str]) -> str | None:
    """The known name that is most like this one, or None if none is of its family.

    The tier counts most. Then comes the last version up to this one, or else the first after it.
    A name with no version is taken for the newest. Of equals, the first is returned.
    """
    wanted = parse_name(name)

    def rank(candidate: str) -> tuple[object, ...]:
        found = parse_name(candidate)
        is_later = bool(wanted.version) and found.version > wanted.version
        return (
            found.tier == wanted.tier,
            len(found.tier & wanted.tier),
            not is_later,
            tuple(-number for number in found.version) if is_later else found.version,
            -len(found.tier - wanted.tier),
            "" if found.version else found.date,
        )

    return max(_relatives(wanted, known), key=rank, default=None)


def _relatives(wanted: ModelName, names: Sequence[str]) -> list[str]:
    if not wanted.family:
        return []
    return [name for name in dict.fromkeys(names) if parse_name(name).family == wanted.family]
