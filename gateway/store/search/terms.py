"""Text as the search index sees it, and what a person's query asks for."""

import unicodedata
from collections.abc import Iterator

import regex

from agent.messages import replace_surrogates

# Scripts in which spaces do not mark off words.
_UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}]+)")
_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")
# A word, or several that are joined as in an identifier, a path or an address.
_COMPOUND = regex.compile(r"[\p{L}\p{N}\p{M}]+(?:[-_./:@\\]+[\p{L}\p{N}\p{M}]+)*")
_CHARACTER_WEIGHT = 0.3  # Inside a longer run, one character may or may not be a word.

# Stop words: how questions are put, not what they are about. In other languages, a word's
# frequency does this job.
_STOP_WORDS = frozenset(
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


def to_index_text(passage: str) -> str:
    """A passage as it is indexed. Scripts without spaces become characters and pairs of them."""

    def spell_out(run: regex.Match[str]) -> str:
        return f" {' '.join([*run[0], *_character_pairs(run[0])])} "

    return _UNSPACED.sub(spell_out, _normalise(passage))


def indexing_work(passage: str) -> int:
    """About what it costs to index a passage, in characters of English. Other scripts cost more."""
    extra_bytes = len(passage.encode(errors="replace")) - len(passage)
    return len(passage) + 4 * extra_bytes


def query_terms(query: str) -> dict[str, float]:
    """A query's words and phrases with their weights, strongest first. They hold no punctuation.

    Stop words are left out, unless the query has nothing else.
    """
    terms: dict[str, float] = {}
    for term, weight in _split_query(_normalise(query)):
        terms[term] = max(weight, terms.get(term, 0))
    keywords = {term: weight for term, weight in terms.items() if not is_stop_word(term)}
    return dict(sorted((keywords or terms).items(), key=lambda item: -item[1]))


def is_stop_word(term: str) -> bool:
    return term in _STOP_WORDS


def _normalise(text: str) -> str:
    return unicodedata.normalize("NFKC", replace_surrogates(text)).lower()


def _character_pairs(run: str) -> list[str]:
    return [run[i : i + 2] for i in range(len(run) - 1)]


def _split_query(query: str) -> Iterator[tuple[str, float]]:
    """Each term of a query with its weight. A term may come more than once."""
    for i, stretch in enumerate(_UNSPACED.split(query)):
        is_unspaced = i % 2 == 1  # `split` puts what its pattern matched at the odd places.
        if is_unspaced:
            character_weight = _CHARACTER_WEIGHT if len(stretch) > 1 else 1
            yield from ((pair, 1) for pair in _character_pairs(stretch))
            yield from ((character, character_weight) for character in stretch)
        else:
            for compound in _COMPOUND.findall(stretch):
                words = _WORD.findall(compound)
                yield " ".join(words), 1  # An identifier is looked for whole, and by its parts.
                yield from ((word, 1 / len(words)) for word in words)
