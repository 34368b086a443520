"""Mending the schemas of other people's tools, so that no provider refuses a request over one.

All of it is pure, and a schema that needs no mending comes out as it went in, key for key.
"""

import json
import re
import zlib
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from agent.messages import Json
from agent.tools.schema_roots import COMBINATORS, flatten_root, resolve

_MAX_NAME_CHARS = 64
_MAX_DEPTH = 20  # In schemas within schemas. Below that, any value is accepted.
_MAX_LITERAL_DEPTH = 20  # In a value such as a default.
_VALID_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_TYPE_NAMES = {name: name for name in _TYPES} | {
    "dict": "object",
    "list": "array",
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
}
# Keywords by what they hold: a schema, schemas by name, a list of schemas, or a plain value.
_ONE_SCHEMA = ("items", "additionalProperties", "contains", "not", "if", "then", "else")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LISTED_SCHEMAS = (*COMBINATORS, "prefixItems")
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "title", "format", "pattern", "$ref"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int, float)),
    **dict.fromkeys(("enum", "examples"), (list, tuple)),
}
_INVALID = object()


@dataclass(frozen=True)
class MendedSchema:
    """A tool's schema as the model gets it, and the way back to the tool's own argument names."""

    schema: Json
    original_keys: Mapping[str, str]  # By the key that stands for each.

    def restore(self, arguments: Json) -> Json:
        """The arguments of a call, under the names that the tool knows."""
        return {self.original_keys.get(key, key): value for key, value in arguments.items()}


def mend_schemas(schemas: Iterable[Json]) -> list[MendedSchema]:
    """The schemas in order, each valid for every provider and under a name of its own."""
    mended: dict[str, MendedSchema] = {}
    for schema in schemas:
        name = _unused(safe_name(schema["name"]), mended)
        description = schema.get("description")
        if not (isinstance(description, str) and description.strip()):
            description = schema["name"] or name
        parameters = mend_parameters(schema.get("parameters", schema.get("input_schema")))
        parameters, original_keys = _with_safe_keys(parameters)
        ours = {"name": name, "description": description, "parameters": parameters}
        rest = {key: schema[key] for key in schema if key not in (*ours, "input_schema")}
        mended[name] = MendedSchema(ours | rest, original_keys)
    return list(mended.values())


def safe_name(name: str) -> str:
    """A tool name that every provider accepts. One that had to change ends in a checksum."""
    safe = re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])", "_", name)
    if safe == name and len(name) <= _MAX_NAME_CHARS:
        return name
    return f"{safe[: _MAX_NAME_CHARS - 9]}_{zlib.crc32(name.encode(errors='replace')):08x}"


def _unused(name: str, taken: Container[str]) -> str:
    """The name, with a number at its end if it is taken."""
    numbered = (f"{name[: _MAX_NAME_CHARS - len(str(n)) - 1]}_{n}" for n in count(2))
    return next(each for each in numbered if each not in taken) if name in taken else name


def mend_parameters(given: Any) -> Json:
    """A tool's parameters as one object with properties.

    The second pass drops references to the parts that flattening has moved.
    """
    sound = _mend(given, given, 0) if isinstance(given, Mapping) else {}
    flat = flatten_root(sound)
    mended: Json = flat if flat == sound else _mend(flat, flat, 0)
    return mended


def _with_safe_keys(parameters: Json) -> tuple[Json, dict[str, str]]:
    """The parameters without keys such as `$filter` or `ids[]`, and what each new key was."""
    properties = parameters["properties"]
    renamed: dict[str, str] = {}
    for key in properties:
        if not _VALID_KEY.fullmatch(key):
            plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", key).strip("_")[:_MAX_NAME_CHARS]
            renamed[key] = _unused(plain or "argument", {*properties, *renamed.values()})
    if not renamed:
        return parameters, {}
    safe: Json = parameters | {"properties": {}}
    for key, schema in properties.items():
        titled = {"title": key} | schema if key in renamed and isinstance(schema, dict) else schema
        safe["properties"][renamed.get(key, key)] = titled
    if "required" in safe:
        safe["required"] = [renamed.get(key, key) for key in safe["required"]]
    return _mend(safe, safe, 0), {new: old for old, new in renamed.items()}


def _mend(schema: Any, root: Any, depth: int) -> Any:
    """A copy of one schema without what JSON Schema forbids, in which an array has `items`."""
    if isinstance(schema, bool):
        return schema
    if isinstance(schema, str):  # A type's name where its schema belongs.
        schema = {"type": schema}
    if not isinstance(schema, Mapping) or depth > _MAX_DEPTH:
        return {}
    if isinstance(schema.get("items"), list):  # How older drafts wrote a tuple.
        schema = {**schema, "prefixItems": schema["items"], "items": {}}
    values = {str(key): _mend_keyword(key, value, root, depth + 1) for key, value in schema.items()}
    mended: Json = {key: value for key, value in values.items() if value is not _INVALID}
    if "array" in mended.get("type", ()):
        mended.setdefault("items", {})
    return mended


def _mend_keyword(key: str, value: Any, root: Any, depth: int) -> Any:
    """The value of one keyword, mended, or `_INVALID` if the keyword has to go."""
    if key in _ONE_SCHEMA:
        return _mend(value, root, depth)
    if key in _NAMED_SCHEMAS:
        if not isinstance(value, Mapping):
            return _INVALID
        return {str(name): _mend(each, root, depth) for name, each in value.items()}
    if key in _LISTED_SCHEMAS:
        is_list = isinstance(value, list | tuple) and value
        return [_mend(each, root, depth) for each in value] if is_list else _INVALID
    if key == "type":
        return _mend_type(value)
    if key == "required":
        if not isinstance(value, list | tuple):
            return _INVALID
        return list(dict.fromkeys(name for name in value if isinstance(name, str)))
    if key == "$ref" and resolve(value, root) is None:
        return _INVALID
    return value if _is_valid_literal(key, value) else _INVALID


def _mend_type(value: Any) -> Any:
    """One type or a list of them, under JSON Schema's names for Python's."""
    is_list = isinstance(value, list | tuple)
    words = [each.lower() for each in (value if is_list else [value]) if isinstance(each, str)]
    names = list(dict.fromkeys(_TYPE_NAMES[word] for word in words if word in _TYPE_NAMES))
    if not names:
        return _INVALID
    return names if is_list else names[0]


def _is_valid_literal(key: str, value: Any) -> bool:
    """Whether a value is of its keyword's type, and can be sent as JSON."""
    if key in _VALUE_TYPES and (type(value) is bool or not isinstance(value, _VALUE_TYPES[key])):
        return False
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return False
    return _is_shallow(value, _MAX_LITERAL_DEPTH)


def _is_shallow(value: Any, levels: int) -> bool:
    inside = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(inside, list | tuple):
        return True
    return levels > 0 and all(_is_shallow(each, levels - 1) for each in inside)
