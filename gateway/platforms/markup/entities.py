"""Markdown for Telegram: plain text with entities, which leaves nothing to escape."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent.messages import Json
from gateway.platforms.markup.parsing import Node, code_of, parse
from gateway.platforms.markup.splitting import cut, units
from gateway.platforms.markup.tables import table_text

_MOST_ENTITIES = 100
_STYLES = {"strong": "bold", "heading": "bold", "em": "italic", "s": "strikethrough"}
_LINKABLE = re.compile(r"(?i)(https?://[\w-]+(\.[\w-]+)+(:\d+)?([/?#]\S*)?)")
_TASKS = {"[ ] ": "☐ ", "[x] ": "☑ "}


@dataclass(frozen=True)
class _Span:
    start: int
    end: int
    entity: Json


def with_entities(markdown: str, limit: int) -> Iterator[tuple[str, list[Json]]]:
    """An entity that crosses a cut goes on in the next part, with its language or its address."""
    page = _Page()
    page.blocks(parse(markdown), "\n\n")
    text = page.text if page.text.strip() else markdown
    spans, start = sorted(page.spans, key=lambda span: (span.start, -span.end)), 0
    while start < len(text):
        end = start + cut(text[start : start + limit + 1], limit)
        spans = [span for span in spans if span.end > start]
        if len(spans) > _MOST_ENTITIES:
            end = min(end, max(spans[_MOST_ENTITIES].start, start + 1))
        if text[start:end].strip():
            inside = [span for span in spans[:_MOST_ENTITIES] if span.start < end]
            yield text[start:end], [_placed(span, text, start, end) for span in inside]
        start = end


def _placed(span: _Span, text: str, start: int, end: int) -> Json:
    first, last = max(span.start, start), min(span.end, end)
    return {**span.entity, "offset": units(text[start:first]), "length": units(text[first:last])}


@dataclass
class _Page:
    text: str = ""
    spans: list[_Span] = field(default_factory=list)
    within: list[str] = field(default_factory=list)
    indent: str = ""

    @contextmanager
    def styled(self, kind: str, **details: str) -> Iterator[None]:
        """Telegram allows no entity inside one of its own kind, and no code inside a link."""
        start = len(self.text)
        allowed = kind not in self.within and not (kind == "code" and "text_link" in self.within)
        self.within.append(kind)
        yield
        self.within.pop()
        if allowed and self.text[start:].strip():
            self.spans.append(_Span(start, len(self.text), {"type": kind, **details}))

    def blocks(self, parent: Node, between: str) -> None:
        for number, node in enumerate(parent.children):
            self.text += between if number else ""
            self.block(node)

    def block(self, node: Node) -> None:
        match node.type:
            case "fence" | "code_block":
                self.code(*code_of(node))
            case "table":
                text, aligned = table_text(node)
                self.code("", text) if aligned else self.write(text)
            case "blockquote":
                with self.styled("blockquote"):
                    self.blocks(node, "\n\n")
            case "bullet_list" | "ordered_list":
                self.items(node)
            case "hr":
                self.write("———")
            case _:
                self.inline(node)

    def items(self, node: Node) -> None:
        outer, first = self.indent, int(node.attrs.get("start", 1))
        for number, item in enumerate(node.children):
            mark = f"{first + number}." if node.type == "ordered_list" else "•"
            self.text += "\n" if number else ""
            self.text += f"{outer if self.text.endswith(chr(10)) else ''}{mark} "
            self.indent = outer + "   "
            self.blocks(item, "\n")
        self.indent = outer

    def code(self, language: str, text: str) -> None:
        with self.styled("pre", **({"language": language} if language else {})):
            self.write(text)

    def inline(self, node: Node) -> None:
        match node.type:
            case "text":
                task = _TASKS.get(node.content[:4]) if self.text.endswith("• ") else None
                self.write(task + node.content[4:] if task else node.content)
            case "softbreak" | "hardbreak":
                self.write("\n")
            case "code_inline":
                with self.styled("code"):
                    self.write(node.content)
            case "link" | "image":
                self.link(node, str(node.attrs.get("href") or node.attrs.get("src") or ""))
            case kind if kind in _STYLES:
                with self.styled(_STYLES[kind]):
                    self.children(node)
            case _:
                self.children(node)

    def link(self, node: Node, url: str) -> None:
        start = len(self.text)
        if linked := _LINKABLE.fullmatch(url) and "text_link" not in self.within:
            with self.styled("text_link", url=url):
                self.children(node)
        else:
            self.children(node)
        shown = self.text[start:].strip()
        if url and not (linked and shown) and shown not in (url, url.removeprefix("mailto:")):
            self.write(f" ({url})" if shown else url)

    def children(self, node: Node) -> None:
        for child in node.children:
            self.inline(child)

    def write(self, text: str) -> None:
        self.text += text
