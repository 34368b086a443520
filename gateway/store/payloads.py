"""Reading the JSON in a queue's rows, so that one bad row does not fail the query for all."""

import json
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Column, Label, Text, cast

from gateway.envelopes import Incoming, Post

T = TypeVar("T")

UNREADABLE = "its stored form cannot be read"

_MESSAGE = TypeAdapter(Incoming)
_POST = TypeAdapter(Post)


def as_text(column: Column[Any]) -> Label[str]:
    """A JSON column, to be selected without being parsed."""
    return cast(column, Text).label(column.name)


def read_message(text: str | None) -> Incoming | None:
    return _read(_MESSAGE, text)


def read_post(text: str | None, data: bytes | None) -> Post | None:
    post = _read(_POST, text)
    return replace(post, data=data) if post else None


def _read(shape: TypeAdapter[T], text: str | None) -> T | None:
    try:
        return shape.validate_python(json.loads(text or ""))
    except ValueError:
        return None
