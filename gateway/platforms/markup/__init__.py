"""Markdown as each platform shows it, in parts that fit."""

import re

_INLINE_MARK = re.compile(r"[*_`~\[<&\\|#>]")
_BLOCK_MARK = re.compile(r"\n(?:    |\t|[^\S\n]{0,3}(?:[-+=]|\d{1,9}[.)]))")


def is_plain(text: str) -> bool:
    """Whether it holds no Markdown, so that it needs no parser."""
    return not (_INLINE_MARK.search(text) or _BLOCK_MARK.search(f"\n{text}"))
