"""Cutting a long reply into messages without losing any of it."""

import regex

from agent.messages import replace_surrogates

_BREAKS = ("\n\n", "\n", ". ", "。", " ")  # The best first.


def utf16_length(text: str) -> int:
    """The text's length in UTF-16 code units, which is how the platforms count."""
    return len(text.encode("utf-16-le")) // 2


def split_text(text: str, limit: int) -> list[str]:
    """Parts of at most `limit` UTF-16 units. Blank ones are left out, as platforms refuse them."""
    text = replace_surrogates(text)
    parts = []
    start = 0
    while start < len(text):
        end = find_cut(text, start, limit)
        parts.append(text[start:end])
        start = end
    return [part for part in parts if part.strip()]


def find_cut(text: str, start: int, limit: int) -> int:
    """Find the end of the part that begins at `start`, and has at most `limit` units.

    The cut follows the last paragraph break in the second half of what fits, or else a line break,
    a sentence or a space. With none of those it falls between two graphemes, so that a flag or a
    family emoji stays whole unless it alone is over the limit.
    """
    return start + _first_part_length(text[start : start + limit + 1], limit)


def _first_part_length(text: str, limit: int) -> int:
    fitting = len(text[:limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore"))
    if fitting == len(text):
        return fitting
    for mark in _BREAKS:
        position = text.rfind(mark, fitting // 2, fitting)
        if position >= 0:
            return position + len(mark)
    first_left_out = regex.findall(r"\X", text[: fitting + 1])[-1]
    grapheme_start = fitting + 1 - len(first_left_out)
    return grapheme_start or fitting
