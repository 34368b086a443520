"""Tables for a phone: aligned if they are narrow, and a record for each row if not."""

from wcwidth import wcswidth

from gateway.platforms.markup.parsing import Node, plain_text

_MAX_ALIGNED_WIDTH = 38  # The characters that a phone shows on a line.
_COLUMN_GAP = "  "
_MAX_MEASURED_CHARS = 200  # A longer cell is too wide, whatever its characters.
_MAX_GROWTH = 20  # How many times longer a table may get by repeating its header in each record.


def render_table(table: Node) -> tuple[str, bool]:
    """Return the table as text, and whether that is aligned and so needs a fixed-width font."""
    rows = [
        [plain_text(cell) for cell in row.children]
        for section in table.children
        for row in section.children
    ]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    if sum(widths) + len(_COLUMN_GAP) * (len(widths) - 1) > _MAX_ALIGNED_WIDTH:
        if _has_long_header(rows):
            return _render_rows(rows), False
        return _render_records(rows), False
    header, *body = rows
    rule = ["-" * width for width in widths]
    return "\n".join(_align_row(row, widths) for row in [header, rule, *body]), True


def _align_row(cells: list[str], widths: list[int]) -> str:
    pairs = zip(cells, widths, strict=True)
    return _COLUMN_GAP.join(cell + " " * (width - _width(cell)) for cell, width in pairs).rstrip()


def _has_long_header(rows: list[list[str]]) -> bool:
    header, *body = rows
    repeated = sum(
        len(name) for row in body for name, cell in zip(header, row, strict=True) if cell
    )
    written = sum(len(cell) + 1 for row in rows for cell in row)
    return repeated > _MAX_GROWTH * written


def _render_rows(rows: list[list[str]]) -> str:
    return "\n".join(" | ".join(row) for row in rows)


def _render_records(rows: list[list[str]]) -> str:
    """A paragraph for each row. The names of empty columns come first, so that no text is lost."""
    header, *body = rows
    empty_columns = [name for name, *cells in zip(*rows, strict=True) if name and not any(cells)]
    records = [_render_record(header, row) for row in body]
    return "\n\n".join(filter(None, [", ".join(empty_columns), *records]))


def _render_record(header: list[str], row: list[str]) -> str:
    pairs = zip(header, row, strict=True)
    return "\n".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)


def _width(text: str) -> int:
    if len(text) > _MAX_MEASURED_CHARS:
        return len(text)
    width = wcswidth(text)  # Negative if the text holds a control character.
    return width if width >= 0 else len(text)
