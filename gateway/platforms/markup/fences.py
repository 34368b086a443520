"""Markdown for Discord, which renders most of it itself. Each part has its fences balanced."""

import re
from collections.abc import Iterator

from gateway.platforms.markup.parsing import parse, split_code_block
from gateway.platforms.markup.splitting import split_text, utf16_length
from gateway.platforms.markup.tables import render_table

_FENCE = "```"
# Group 1 is inline code, which is left alone. Group 2 is a link's address.
_LINK = re.compile(r"(`[^`\n]*`)|(?<=\]\()(https?://(?:[^\s()]|\([^\s()]*\)){1,2000})(?=\))")


def render_for_discord(markdown: str, limit: int) -> list[str]:
    """Split Markdown into Discord messages of at most `limit` UTF-16 units.

    Prose, code blocks and tables are each cut into pieces that fit, with every piece of code in a
    fence of its own. Neighbouring pieces are then joined for as long as they fit.
    """
    parts: list[str] = []
    for piece in _split_blocks(markdown, limit):
        if parts and utf16_length(f"{parts[-1]}\n{piece}") <= limit:
            parts[-1] += f"\n{piece}"
        else:
            parts.append(piece)
    return parts or split_text(_break_fences(markdown), limit)


def _split_blocks(markdown: str, limit: int) -> Iterator[str]:
    """Yield pieces that fit. Code and tables are rewritten, and the lines between are prose."""
    nodes = parse(markdown).walk()
    blocks = [(node, node.map) for node in nodes if node.type in ("fence", "table") and node.map]
    last_end = max((end for _, (_, end) in blocks), default=0)
    # What follows the last block stays whole, as making a million lines would hold the GIL.
    lines = markdown.replace("\r\n", "\n").replace("\r", "\n").split("\n", last_end)
    next_line = 0
    for node, (start, end) in blocks:
        yield from _split_prose("\n".join(lines[next_line:start]), limit)
        if node.type == "fence":
            yield from _split_code(*split_code_block(node), limit)
        else:
            text, aligned = render_table(node)
            if aligned:
                yield from _split_code("", text, limit)
            else:
                yield from _split_prose(text, limit)
        next_line = end
    yield from _split_prose("\n".join(lines[next_line:]), limit)


def _split_prose(text: str, limit: int) -> list[str]:
    return split_text(_break_fences(_LINK.sub(_escape_parentheses, text)), limit)


def _escape_parentheses(found: re.Match[str]) -> str:
    """Percent-encode them in a link's address, where they would end the link early."""
    inline_code, address = found.groups()
    return inline_code or address.replace("(", "%28").replace(")", "%29")


def _split_code(language: str, text: str, limit: int) -> Iterator[str]:
    opening = f"{_FENCE}{language}\n"
    closing = f"\n{_FENCE}"
    for part in split_text(_break_fences(text), limit - utf16_length(opening + closing)):
        yield opening + part.removesuffix("\n") + closing


def _break_fences(text: str) -> str:
    """Put a zero-width space into each run of three backticks, which to Discord is a fence."""
    broken = "``\u200b`"
    return text.replace(_FENCE, broken).replace(_FENCE, broken)  # The first pass can leave one.
