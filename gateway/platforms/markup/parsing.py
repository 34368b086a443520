"""Markdown as a tree, of bounded size and depth."""

import re

from markdown_it.tree import SyntaxTreeNode as Node

from agent.messages import replace_surrogates
from gateway.platforms.markup.tokenizer import tokenize

__all__ = ["Node", "link_target", "parse", "plain_text", "split_code_block"]

_LANGUAGE = re.compile(r"[\w+#.-]{0,30}", re.ASCII)


def parse(markdown: str) -> Node:
    return Node(tokenize(replace_surrogates(markdown)))


def split_code_block(node: Node) -> tuple[str, str]:
    """A block's language and text. Whatever else follows the opening fence is text too."""
    info = node.info.strip()
    text = node.content.removesuffix("\n")
    language, _, rest = info.partition(" ")
    if not (_LANGUAGE.fullmatch(language) and text.strip()):
        language = ""
        rest = info
    return language, "\n".join(filter(None, [rest, text]))


def link_target(node: Node) -> str:
    """The address of a link or an image, and "" for any other node."""
    return str(node.attrs.get("href") or node.attrs.get("src") or "")


def plain_text(node: Node) -> str:
    """The node's text without styles. A link's address follows its label in brackets."""
    if node.children:
        text = "".join(map(plain_text, node.children))
    else:
        text = node.content if node.token else ""
    target = link_target(node)
    return f"{text} ({target})" if target and target != text else text
