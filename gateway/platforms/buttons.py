"""Laying out a message's buttons in rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.envelopes import Button

_ROW_CHARS = 32  # About what a phone shows across a row, whose buttons are all equally wide.
_READABLE_COLUMNS = 3


@dataclass(frozen=True)
class ButtonLimits:
    """What a platform accepts under one message."""

    rows: int
    columns: int
    label_chars: int
    command_bytes: int


def lay_out(buttons: Sequence[Button], limits: ButtonLimits) -> list[list[Button]]:
    """The buttons in rows, as many to a row as stay readable, or more if rows would run out.

    A button for which the platform would refuse the whole message is left out: one that repeats a
    command, one whose command is too long, and those for which there is no room.
    """
    labels: dict[str, str] = {}
    for label, command in buttons:
        if 0 < len(command.encode()) <= limits.command_bytes:
            labels.setdefault(command, _shorten(label.strip() or command, limits.label_chars))
    kept = [(label, command) for command, label in labels.items()][: limits.rows * limits.columns]
    if not kept:
        return []
    widest = max(len(label) for label, _ in kept)
    readable = min(_ROW_CHARS // widest, _READABLE_COLUMNS, limits.columns)
    columns = max(readable, math.ceil(len(kept) / limits.rows))
    return [kept[start : start + columns] for start in range(0, len(kept), columns)]


def _shorten(label: str, limit: int) -> str:
    return label if len(label) <= limit else f"{label[: limit - 1]}…"
