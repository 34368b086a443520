"""Markdown for Discord, which renders most of it itself. Each part has its fences balanced."""

import re
from collections.abc import Iterator

from gateway.platforms.markup.parsing import code_of, parse
from gateway.platforms.markup.splitting import split_text, units
from gateway.platforms.markup.tables import table_text

_FENCE = "```"
_LINK = re.compile(r"(`[^`\n]*`)|(?<=\]\()(https?://(?:[^\s()]|\([^\s()]*\))+)(?=\))")


def with_fences(markdown: str, limit: int) -> list[str]:
    parts: list[str] = []
    for piece in _pieces(markdown, limit):
        if parts and units(joined := f"{parts[-1]}\n{piece}") <= limit:
            parts[-1] = joined
        else:
            parts.append(piece)
    return parts or split_text(_defused(markdown), limit)


def _pieces(markdown: str, limit: int) -> Iterator[str]:
    lines, done = re.split(r"\r\n?|\n", markdown), 0
    for node in parse(markdown).walk():
        if node.type not in ("fence", "table") or not node.map:
            continue
        yield from _prose("\n".join(lines[done : node.map[0]]), limit)
        if node.type == "fence":
            yield from _code(*code_of(node), limit)
        else:
            text, aligned = table_text(node)
            yield from _code("", text, limit) if aligned else _prose(text, limit)
        done = node.map[1]
    yield from _prose("\n".join(lines[done:]), limit)


def _prose(text: str, limit: int) -> list[str]:
    def link(found: re.Match[str]) -> str:
        return found[1] or found[2].replace("(", "%28").replace(")", "%29")

    return split_text(_defused(_LINK.sub(link, text)), limit)


def _code(language: str, text: str, limit: int) -> Iterator[str]:
    opening, closing = f"{_FENCE}{language}\n", f"\n{_FENCE}"
    for part in split_text(_defused(text), limit - units(opening + closing)):
        yield opening + part.removesuffix("\n") + closing


def _defused(text: str) -> str:
    """To Discord, three backticks anywhere are a fence."""
    return re.sub("``(?=`)", "``\u200b", text)
