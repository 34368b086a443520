"""Exact identifiers in old messages, ranked by how likely the agent is to need them again."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import regex

from agent.messages import Message, arguments_of, calls_of, is_request, strings_in, text_of
from agent.redaction import MASK, redact

# Letters of scripts that have no spaces would join an identifier to the sentence around it.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}]]"
_URL = r"[a-z][a-z0-9+]{1,15}://[[!-~]--[\"'<>`()\[\]{}|\\]]{3,300}(?<![.,;:!?])"
_PATH = r"(?<![\w.])(?:~|\.{1,2})?(?:/[\w.@+-]{1,80}){2,20}(?<!\.)(?![\w/])"
# Words joined by punctuation, such as `--dry-run`, `pkg.module::name` and `a@b.org`.
_JOINED = (
    rf"(?:--|[#$@]|[~.]{{0,2}}/|\.(?<!\S\.))?{_LETTER}+(?:(?:::|:\\|[-./:@+=\\]\.?){_LETTER}+)*"
)
_FILE = r"\w{1,60}\.[a-z]{2,4}\b(?<=[^\x00-\x7f]\w*\.[a-z]+)"  # Named in another script.
_CANDIDATE = regex.compile(f"{_URL}|{_PATH}|{_JOINED}", regex.V1)
# In order: an error with its message, a number with its name, and a file name.
_PHRASES = [
    regex.compile(pattern, regex.V1)
    for pattern in (
        r"\b(?:\w{0,40}(?:Error|Exception)|(?i:error|fatal|panic)(?:\[\w+\])?): [^\n]{4,100}",
        r"\b\p{L}[\w.-]{1,30}\"?(?: ?[=:：] ?| is | #?|(?<=\p{Han}))\d[\d.,]{1,18}\d\b(?![-/:]\w)",
        rf"(?<!\w){_FILE}",
    )
]
_IN_BACKTICKS = regex.compile(r"(?<!`)`([^`\s]{3,80})`")
# What sets an identifier apart from an ordinary word: digits, inner capitals or punctuation.
_NOT_A_WORD = regex.compile(
    r"\d|_|\p{Ll}\p{Lu}|\p{Lu}{2}\p{Ll}{2}|[/@\\$]|\w[.:=]+\w\w|^--|^\.|-.+-"
)
_HEXADECIMAL = regex.compile(r"[a-f]{7,}")
_MIN_IDENTIFIER_CHARS = 4
_MAX_IDENTIFIER_CHARS = 300
_MAX_TEXT_CHARS = 100_000

# The agent reuses what it has used, and what a person has named, far more than what it has seen.
_USED_WEIGHT = 4.0  # In a tool call's arguments.
_SAID_WEIGHT = 3.0  # In a request or a reply.
_SEEN_WEIGHT = 1.0  # Anywhere else, such as in a tool's result or an attachment.
_OLDEST_WEIGHT = 0.3  # The weight of the span's first message against its last.
_CARRIED_WEIGHT = 0.6  # What is left of a score after each further compaction.


def rank(span: Sequence[Message], carried: Sequence[tuple[str, float]]) -> list[tuple[str, float]]:
    """Score the identifiers in `span` and those `carried` from the last summary, best first.

    A carried identifier starts with part of its old score. Each text that holds an identifier adds
    to its score: more if the agent used it or someone said it, more if the message is recent, a
    little more if it is repeated, and less if the text holds many others.
    """
    scores: defaultdict[str, float] = defaultdict(float)
    for identifier, score in carried:
        scores[identifier] = score * _CARRIED_WEIGHT
    for position, message in enumerate(span, 1):
        recency = _OLDEST_WEIGHT ** (1 - position / len(span))
        for text, weight in _weighted_texts(message):
            found = Counter(_find_identifiers(text))
            crowding = 1 + math.log1p(len(found) / 10)  # One of many in a listing says little.
            for identifier, count in found.items():
                scores[identifier] += weight * recency * (1 + math.log(count) / 2) / crowding
    rounded = [(identifier, round(score, 4)) for identifier, score in scores.items()]
    return sorted(rounded, key=lambda entry: entry[1], reverse=True)


def _weighted_texts(message: Message) -> Iterator[tuple[str, float]]:
    """Each text in the message, with the weight of an identifier that is found there."""
    said = is_request(message) or message["role"] == "assistant"
    yield text_of(message), _SAID_WEIGHT if said else _SEEN_WEIGHT
    yield message.get("attached", ""), _SEEN_WEIGHT
    for call in calls_of(message):
        for value in strings_in(arguments_of(call)):
            yield value, _USED_WEIGHT


def _find_identifiers(text: str) -> Iterator[str]:
    """Yield every occurrence of an identifier, after masking secrets.

    Of a very long text, only the start and the end are searched.
    """
    if len(text) > _MAX_TEXT_CHARS:
        half = _MAX_TEXT_CHARS // 2
        text = f"{text[:half]}\n{text[-half:]}"
    text = redact(text)
    yield from filter(_is_identifier, _CANDIDATE.findall(text))
    for pattern in (*_PHRASES, _IN_BACKTICKS):
        yield from (found.strip() for found in pattern.findall(text) if MASK not in found)


def _is_identifier(word: str) -> bool:
    """Whether a candidate is more than an ordinary word or a short number, such as a year."""
    if not _MIN_IDENTIFIER_CHARS <= len(word) <= _MAX_IDENTIFIER_CHARS:
        return False
    if len(word) < 5 and word.replace(".", "", 1).isdigit():
        return False
    return bool(_NOT_A_WORD.search(word) or _HEXADECIMAL.fullmatch(word))
