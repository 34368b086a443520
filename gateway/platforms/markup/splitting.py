"""Cutting a long reply into messages without losing any of it."""

import regex

_BREAKS = ("\n\n", "\n", ". ", "。", " ")


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def split_text(text: str, limit: int) -> list[str]:
    """Parts of at most `limit` UTF-16 units. Blank ones are left out, as platforms refuse them."""
    parts = []
    while text:
        end = cut(text, limit)
        parts.append(text[:end])
        text = text[end:]
    return [part for part in parts if part.strip()]


def cut(text: str, limit: int) -> int:
    """How much of the text goes into its first part."""
    most = len(text[:limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore"))
    if most == len(text):
        return most
    for mark in _BREAKS:
        if (at := text.rfind(mark, most // 2, most)) >= 0:
            return at + len(mark)
    characters = regex.findall(r"\X", text[: most + 1])  # A flag or a family emoji is one.
    return most + 1 - len(characters[-1]) or most
