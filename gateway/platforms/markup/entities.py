"""Markdown for Telegram: plain text with entities, which leaves nothing to escape."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent.messages import Json
from gateway.platforms.markup.parsing import Node, link_target, parse, split_code_block
from gateway.platforms.markup.splitting import find_cut, split_text, utf16_length
from gateway.platforms.markup.tables import render_table

_MAX_ENTITIES = 100
_STYLES = {"strong": "bold", "heading": "bold", "em": "italic", "s": "strikethrough"}
_LINKABLE = re.compile(r"(?i)(https?://[\w-]+(\.[\w-]+)+(:\d+)?([/?#]\S*)?)")
_CHECKBOXES = {"[ ] ": "☐ ", "[x] ": "☑ "}


@dataclass(frozen=True)
class _Span:
    """An entity's place in the whole text, in characters, before that is split into messages."""

    start: int
    end: int
    entity: Json


def render_for_telegram(markdown: str, limit: int) -> Iterator[tuple[str, list[Json]]]:
    """Render Markdown as Telegram messages, and yield each one's text and entities.

    The whole is rendered first, then cut so that no part has over `limit` UTF-16 units or more
    entities than Telegram allows. An entity that crosses a cut goes on in the next part, with its
    language or its address. Markdown that renders as nothing is sent as it was written.
    """
    renderer = _Renderer()
    renderer.write_blocks(parse(markdown), "\n\n")
    if not renderer.visible_end:
        yield from ((part, []) for part in split_text(markdown, limit))
        return
    text = "".join(renderer.pieces)
    waiting = deque(sorted(renderer.spans, key=lambda span: (span.start, -span.end)))
    inside: list[_Span] = []
    start = 0
    while start < len(text):
        end = find_cut(text, start, limit)
        inside = [span for span in inside if span.end > start]
        while waiting and waiting[0].start < end and len(inside) < _MAX_ENTITIES:
            inside.append(waiting.popleft())
        if waiting and waiting[0].start < end:
            end = waiting[0].start
            while inside[-1].start == end:
                waiting.appendleft(inside.pop())
        if text[start:end].strip():
            yield text[start:end], [_to_entity(span, text, start, end) for span in inside]
        start = end


def _to_entity(span: _Span, text: str, start: int, end: int) -> Json:
    """The entity for as much of the span as lies in `text[start:end]`, placed in UTF-16 units."""
    first = max(span.start, start)
    last = min(span.end, end)
    return {
        **span.entity,
        "offset": utf16_length(text[start:first]),
        "length": utf16_length(text[first:last]),
    }


@dataclass
class _Renderer:
    """Walks a Markdown tree, and collects its plain text and the spans that style it."""

    pieces: list[str] = field(default_factory=list)
    length: int = 0
    visible_end: int = 0  # Where the last piece ends that is not blank.
    spans: list[_Span] = field(default_factory=list)
    open_styles: list[str] = field(default_factory=list)
    indent: str = ""  # For the items of a nested list.

    @contextmanager
    def styled(self, kind: str, **details: str) -> Iterator[None]:
        """Record what is written within this as a span, unless Telegram would refuse it.

        It allows no blank entity, none inside one of its own kind, and no code inside a link.
        """
        start = self.length
        code_in_link = kind == "code" and "text_link" in self.open_styles
        allowed = kind not in self.open_styles and not code_in_link
        self.open_styles.append(kind)
        yield
        self.open_styles.pop()
        if allowed and self.visible_end > start:
            self.spans.append(_Span(start, self.length, {"type": kind, **details}))

    def write_blocks(self, parent: Node, separator: str) -> None:
        for number, node in enumerate(parent.children):
            if number:
                self.write(separator)
            self.write_block(node)

    def write_block(self, node: Node) -> None:
        match node.type:
            case "fence" | "code_block":
                self.write_code(*split_code_block(node))
            case "table":
                text, aligned = render_table(node)
                if aligned:
                    self.write_code("", text)
                else:
                    self.write(text)
            case "blockquote":
                with self.styled("blockquote"):
                    self.write_blocks(node, "\n\n")
            case "bullet_list" | "ordered_list":
                self.write_list(node)
            case "hr":
                self.write("———")
            case _:
                self.write_inline(node)

    def write_list(self, node: Node) -> None:
        outer_indent = self.indent
        first_number = int(node.attrs.get("start", 1))
        for index, item in enumerate(node.children):
            if index:
                self.write("\n")
            if self.ends_with("\n"):
                self.write(outer_indent)
            self.write(f"{first_number + index}. " if node.type == "ordered_list" else "• ")
            self.indent = outer_indent + "   "
            self.write_blocks(item, "\n")
        self.indent = outer_indent

    def write_code(self, language: str, text: str) -> None:
        details = {"language": language} if language else {}
        with self.styled("pre", **details):
            self.write(text)

    def write_inline(self, node: Node) -> None:
        match node.type:
            case "text" if node.content[:4] in _CHECKBOXES and self.ends_with("• "):
                self.write(_CHECKBOXES[node.content[:4]] + node.content[4:])
            case "text":
                self.write(node.content)
            case "softbreak" | "hardbreak":
                self.write("\n")
            case "code_inline":
                with self.styled("code"):
                    self.write(node.content)
            case "link" | "image":
                self.write_link(node, link_target(node))
            case kind if kind in _STYLES:
                with self.styled(_STYLES[kind]):
                    self.write_children(node)
            case _:
                self.write_children(node)

    def write_link(self, node: Node, url: str) -> None:
        """Write a link's label. If that cannot be a link, the address follows as text."""
        first_piece = len(self.pieces)
        linkable = _LINKABLE.fullmatch(url) and "text_link" not in self.open_styles
        if linkable:
            with self.styled("text_link", url=url):
                self.write_children(node)
        else:
            self.write_children(node)
        label = "".join(self.pieces[first_piece:]).strip()
        if linkable and label:
            return
        if url and label not in (url, url.removeprefix("mailto:")):
            self.write(f" ({url})" if label else url)

    def write_children(self, node: Node) -> None:
        for child in node.children:
            self.write_inline(child)

    def write(self, text: str) -> None:
        if text:
            self.pieces.append(text)
            self.length += len(text)
        if text.strip():
            self.visible_end = self.length

    def ends_with(self, ending: str) -> bool:
        return bool(self.pieces) and self.pieces[-1].endswith(ending)
