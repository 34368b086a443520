"""markdown-it, changed so that its work is bounded and it drops no text.

Each rule that it tries is charged to the `Budget` in its `env`. HTML stays text, since in a chat it
is something to read.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from markdown_it import MarkdownIt, rules_block
from markdown_it.parser_inline import ParserInline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from gateway.platforms.markup.limits import (
    MAX_DEFINITION_LINES,
    MAX_DEPTH,
    MAX_PARAGRAPH_CHARS,
    STEPS_PER_LINE,
    Budget,
    MeteredTokens,
    TooComplex,
)


def tokenize(markdown: str) -> list[Token]:
    """Parse the text: first all its blocks, then the styles within each.

    A paragraph that is too long or too deep stays text, as do those that the budget does not
    reach. If it runs out among the blocks, the whole stays text.
    """
    try:
        return _parser().parse(markdown, {"budget": Budget(len(markdown))})
    except TooComplex:
        return [_text_token(markdown)]


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt()
    parser.inline = _MeteredInlineParser()
    # The library drops blocks beyond its own limit on nesting, so that lies behind ours.
    options = {"html": False, "maxNesting": MAX_DEPTH + 2, "inline_definitions": True}
    parser.configure("commonmark", options).enable(["table", "strikethrough"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]

    parser.core.ruler.at("block", _parse_blocks)
    parser.core.ruler.at("inline", _parse_styles)
    parser.core.ruler.push("definitions", _show_unused_definitions)
    parser.block.ruler.at("table", _parse_table, {"alt": ["paragraph", "reference"]})
    parser.block.ruler.at("reference", _parse_definition)
    look_aheads = ["paragraph", "reference", "blockquote", "list"]
    parser.block.ruler.before("table", "limits", _limit_block, {"alt": look_aheads})
    parser.inline.ruler.before("text", "limits", _limit_inline)

    for ruler in (parser.core.ruler, parser.block.ruler, parser.inline.ruler, parser.inline.ruler2):
        ruler.getRules("")  # The first call fills a cache, which is not safe among threads.
    return parser


def _text_token(text: str) -> Token:
    return Token("text", "", 0, content=text)


# Blocks


def _parse_blocks(state: StateCore) -> None:
    state.tokens = MeteredTokens(state.env["budget"])
    state.md.block.parse(state.src, state.md, state.env, state.tokens)


def _limit_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Charge for a line, and make a paragraph of whatever is nested too deeply."""
    state.env["budget"].spend(STEPS_PER_LINE)
    if silent or state.level < MAX_DEPTH:
        return False
    return rules_block.paragraph(state, start, end, silent)


def _parse_definition(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a link's definition within a few lines, as the library copies it anew for each."""
    line_max = state.lineMax
    state.lineMax = min(line_max, start + MAX_DEFINITION_LINES)
    found = rules_block.reference(state, start, end, silent)
    state.lineMax = line_max
    return found


def _parse_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a table. Cells that a row has beyond the header's go into its last cell."""
    first_token = len(state.tokens)
    if not rules_block.table(state, start, end, silent):
        return False
    rows: dict[int, list[Token]] = {}
    for token in state.tokens[first_token:]:
        if token.type == "inline" and token.map:
            rows.setdefault(token.map[0], []).append(token)
    for line, cells in rows.items():
        written = escapedSplit(getLine(state, line).strip().removeprefix("|"))
        if any(written[len(cells) :]):
            cells[-1].content = "|".join(written[len(cells) - 1 :]).removesuffix("|").strip()
    return True


# Styles and links


class _MeteredInlineParser(ParserInline):
    """Charges for looking ahead too, where cached results bypass the rules."""

    def skipToken(self, state: StateInline) -> None:
        state.env["budget"].spend()
        super().skipToken(state)


def _limit_inline(state: StateInline, silent: bool) -> bool:
    state.env["budget"].spend()
    return False


def _parse_styles(state: StateCore) -> None:
    for block in state.tokens:
        if block.type == "inline":
            try:
                block.children = _parse_paragraph(block.content, state)
            except TooComplex:
                block.children = [_text_token(block.content)]


def _parse_paragraph(text: str, state: StateCore) -> list[Token]:
    if len(text) > MAX_PARAGRAPH_CHARS:
        raise TooComplex
    budget = state.env["budget"]
    tokens = state.md.inline.parse(text, state.md, state.env, MeteredTokens(budget))
    _check_depth(tokens)
    # One long address can be repeated by any number of short references.
    budget.spend(sum(map(len, _addresses(tokens))))
    return tokens


def _check_depth(tokens: Sequence[Token], depth: int = 0) -> None:
    for token in tokens:
        depth += token.nesting
        if depth > MAX_DEPTH:
            raise TooComplex
        if token.children:
            _check_depth(token.children, depth + 1)


def _addresses(tokens: Sequence[Token]) -> Iterator[str]:
    """The addresses of the links and images in the tokens, at any depth."""
    for token in tokens:
        if address := token.attrs.get("href") or token.attrs.get("src"):
            yield str(address)
        if token.children:
            yield from _addresses(token.children)


def _show_unused_definitions(state: StateCore) -> None:
    """Turn each `[label]: address` into text, unless a link shows that address already."""
    if "references" not in state.env:
        return
    linked = set(_addresses(state.tokens))
    lines = state.src.split("\n")
    tokens = []
    for token in state.tokens:
        if token.type != "definition":
            tokens.append(token)
        elif token.map and token.meta["url"] not in linked:
            start, end = token.map
            tokens.append(_text_token("\n".join(lines[start:end]).lstrip("> ")))
    state.tokens = tokens
