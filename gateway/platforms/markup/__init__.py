"""Markdown as each platform shows it, in parts that fit."""

import re

_MARKS = re.compile(r"[*_`~\[<&\\|#>]|^\s*([-+=]|\d+[.)])|^(    |\t)", re.MULTILINE)


def is_plain(text: str) -> bool:
    """Whether it holds no Markdown, so that it needs no parser."""
    return not _MARKS.search(text)
