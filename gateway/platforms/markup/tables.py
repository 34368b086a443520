"""Tables for a phone: aligned if they are narrow, and a record for each row if not."""

from wcwidth import wcswidth

from gateway.platforms.markup.parsing import Node, plain

_PHONE_COLUMNS = 38


def table_text(table: Node) -> tuple[str, bool]:
    """The text, and whether it needs a fixed-width font."""
    rows = [
        [plain(cell) for cell in row.children] for part in table.children for row in part.children
    ]
    header, *body = rows
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) > _PHONE_COLUMNS:
        records = [_record(header, row) for row in body]
        unused = [name for name, *cells in zip(*rows, strict=True) if name and not any(cells)]
        return "\n\n".join(filter(None, [", ".join(unused), *records])), False

    def line(cells: list[str]) -> str:
        padded = (
            cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True)
        )
        return "  ".join(padded).rstrip()

    return "\n".join(map(line, [header, ["-" * width for width in widths], *body])), True


def _record(header: list[str], row: list[str]) -> str:
    pairs = zip(header, row, strict=True)
    return "\n".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)


def _width(text: str) -> int:
    return width if (width := wcswidth(text)) >= 0 else len(text)
