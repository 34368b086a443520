"""Text as the search index sees it, and what a person's query asks for."""

import unicodedata
from collections.abc import Iterator

import regex

from agent.messages import replace_surrogates

_UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}]+)")
_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")
_COMPOUND = regex.compile(r"[\p{L}\p{N}\p{M}]+(?:[-_./:@\\]+[\p{L}\p{N}\p{M}]+)*")
_CHARACTER_WEIGHT = 0.3  # Inside a longer run, one character may or may not be a word.

# How questions are put, not what they are about. Elsewhere a word's frequency does this job.
_FUNCTION_WORDS = frozenset(
    _WORD.findall(
        """a about after again all also am an and any are as at be been before being but by can
        could d did do does doing for from had has have having he her here hers him his how i if in
        into is it its just ll m me my no not of on or our out over re s she should so some t than
        that the their them then there these they this those to too up us ve very was we were what
        when where which while who whom whose why will with would you your
        的 了 吗 嗎 呢 吧 啊 呀 是 我 你 他 她 它 们 們 这 這 那 有 在 什 么 麼 什么 什麼 怎么 怎麼
        哪里 哪裡 多少 は が を に の で と も か す です ます ですか"""
    )
)


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", replace_surrogates(text)).lower()


def _pairs(run: str) -> list[str]:
    return [run[i : i + 2] for i in range(len(run) - 1)]


def indexed(passage: str) -> str:
    """Scripts without spaces are indexed by character and by pair of characters."""
    return _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", _normal(passage))


def query_terms(query: str) -> dict[str, float]:
    """Words and phrases with their weights, strongest first. They hold no punctuation."""
    terms: dict[str, float] = {}
    for term, weight in _terms(_normal(query)):
        terms[term] = max(weight, terms.get(term, 0))
    telling = {term: weight for term, weight in terms.items() if term not in _FUNCTION_WORDS}
    return dict(sorted((telling or terms).items(), key=lambda item: -item[1]))


def is_function_word(term: str) -> bool:
    return term in _FUNCTION_WORDS


def _terms(query: str) -> Iterator[tuple[str, float]]:
    for i, stretch in enumerate(_UNSPACED.split(query)):
        if i % 2:
            yield from ((pair, 1) for pair in _pairs(stretch))
            yield from ((each, _CHARACTER_WEIGHT if len(stretch) > 1 else 1) for each in stretch)
            continue
        for compound in _COMPOUND.findall(stretch):
            words = _WORD.findall(compound)
            yield " ".join(words), 1  # An identifier is looked for whole, and by its parts.
            yield from ((word, 1 / len(words)) for word in words)
