"""Finding one's way in the settings by name, also where the owner chooses the names."""

from collections.abc import Collection, Sequence
from types import UnionType
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin

from pydantic import BaseModel

from gateway.config.schema import Settings, setting_names

# Other words for a setting of a named model.
ALIASES = {"default": "model"}


def type_at(path: Sequence[str]) -> Any:
    """The type of the setting that these keys lead to, or None if there is no such setting."""
    kind: Any = Settings
    for key in path:
        if is_section(kind):
            field = kind.model_fields.get(key) or kind.model_fields.get(ALIASES.get(key, ""))
            is_ours = field and (key in kind.model_fields or field.validation_alias)
            kind = _bare(field.annotation) if field and is_ours else None
        elif kind is not Any:
            kind = entry_type(kind)
    return kind


def is_section(kind: Any) -> TypeGuard[type[BaseModel]]:
    """Whether a type is a group of settings with fixed names."""
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def entry_type(kind: Any) -> Any:
    """The type of a mapping's values, or None if the type is no mapping with free names."""
    return _bare(get_args(kind)[1]) if get_origin(kind) is dict else None


def is_structure(kind: Any) -> bool:
    """Whether a type is written as a list or a mapping."""
    return is_section(kind) or get_origin(kind) in (list, dict)


def split_name(name: str, entries: Collection[str] = ()) -> list[str]:
    """The keys that a dotted name stands for, whether or not it is a setting.

    Some keys have dots of their own, as in `models.gpt-5.5.temperature`. `entries` are the names
    that the name's section has already.
    """
    path: list[str] = []
    words = name.split(".")
    while words:
        inside = entry_type(type_at(path))
        if is_section(inside):
            length = _entry_name_length(path, words, entries)
        else:
            length = 1 if inside in (None, Any) else len(words)
        path.append(".".join(words[:length]))
        words = words[length:]
    return path


def names_near(path: Sequence[str]) -> list[str]:
    """The names that a misspelt one may have meant: within its model or server, or else all."""
    inside = entry_type(type_at(path[:1]))
    if len(path) > 1 and is_section(inside):
        return setting_names(inside, f"{path[0]}.{path[1]}.")
    return setting_names()


def _entry_name_length(path: list[str], words: list[str], entries: Collection[str]) -> int:
    """How many of the words are the name of a model or a server.

    That is the longest name in use. A new one ends at the first word that is a setting, and a
    model's also at one that is no part of a version number, which is thus a misspelt setting.
    """
    known = {entry.lower() for entry in entries}
    for length in range(len(words), 0, -1):
        is_version = length < len(words) and words[length][:1].isdigit()
        if ".".join(words[:length]).lower() in known and not is_version:
            return length
    for length, word in enumerate(words[1:], 1):
        if type_at([*path, "", word]) or (path == ["models"] and not word[:1].isdigit()):
            return length
    return len(words)


def _bare(kind: Any) -> Any:
    """A type without its annotations and its `| None`."""
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    return kind
