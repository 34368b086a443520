"""Markdown as a tree. HTML stays text, since in a chat it is something to read."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node

__all__ = ["Node", "code_of", "parse", "plain"]

_LANGUAGE = re.compile(r"[\w+#.-]{0,30}", re.ASCII)


@cache
def _parser() -> MarkdownIt:
    options = {"html": False, "maxNesting": 100}
    parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    return parser


def parse(markdown: str) -> Node:
    return Node(_parser().parse(markdown))


def code_of(node: Node) -> tuple[str, str]:
    """A block's language and text. Whatever else follows the opening fence is text too."""
    info, text = node.info.strip(), node.content.removesuffix("\n")
    language, _, rest = info.partition(" ")
    if not (_LANGUAGE.fullmatch(language) and text.strip()):
        language, rest = "", info
    return language, "\n".join(filter(None, [rest, text]))


def plain(node: Node) -> str:
    text = (
        "".join(map(plain, node.children)) if node.children else node.content if node.token else ""
    )
    target = str(node.attrs.get("href") or node.attrs.get("src") or "")
    return f"{text} ({target})" if target and target != text else text
