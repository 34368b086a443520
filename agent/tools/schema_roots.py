"""Making the root of a tool's schema one plain object, which is all that providers take there."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from agent.messages import Json

COMBINATORS = ("allOf", "anyOf", "oneOf")

_REFUSED_AT_ROOT = (*COMBINATORS, "$ref", "enum", "const", "not", "items", "prefixItems")
_MAX_PARTS = 200  # References can multiply, or go round in a circle.


def flatten_root(root: Json) -> Json:
    """The schema as an object that has the properties of all of its parts.

    It accepts more than the original did. The tool still checks its arguments.
    """
    merged = _Flattener(root).flatten(root)
    flat = {key: value for key, value in merged.items() if key not in _REFUSED_AT_ROOT}
    return flat | {"type": "object", "properties": flat.get("properties", {})}


def resolve(reference: Any, root: Any) -> Any:
    """What a `$ref` points to within the schema, or None if that is nothing or lies elsewhere."""
    if not (isinstance(reference, str) and reference.startswith("#")):
        return None
    found = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(found, list):
            found = {str(index): each for index, each in enumerate(found)}
        if not isinstance(found, Mapping):
            return None
        found = found.get(step.replace("~1", "/").replace("~0", "~"))
    return found if isinstance(found, Mapping | bool) else None


class _Flattener:
    """Merges a schema with those that it refers to and combines, up to a limit on their number."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._parts_left = _MAX_PARTS

    def flatten(self, schema: Any) -> Json:
        self._parts_left -= 1
        if not isinstance(schema, dict) or self._parts_left < 0:
            return {}
        flat = dict(schema)
        if "$ref" in schema:
            target = self.flatten(resolve(schema["$ref"], self._root))
            flat = _merge_all(target | flat, [target])
        if "allOf" in schema:
            flat = _merge_all(flat, [self.flatten(part) for part in schema["allOf"]])
        for keyword in ("anyOf", "oneOf"):
            options = [self.flatten(option) for option in schema.get(keyword, [])]
            if objects := [each for each in options if "object" in each.get("type", "object")]:
                flat = _merge_all(flat, [_merge_any(objects)])
        return flat


def _merge_all(schema: Json, parts: list[Json]) -> Json:
    """The schema with the properties, requirements and descriptions of parts that all apply."""
    properties: Json = {}
    required: list[str] = []
    descriptions: list[str] = []
    for part in (schema, *parts):
        for name, described in part.get("properties", {}).items():
            known = properties.get(name)
            are_schemas = isinstance(known, dict) and isinstance(described, dict)
            properties[name] = described | known if are_schemas else described
        required += part.get("required", [])
        descriptions.append(part.get("description", ""))
    merged = {
        "properties": properties,
        "required": list(dict.fromkeys(required)),
        "description": " ".join(filter(None, dict.fromkeys(descriptions))),
    }
    return schema | {key: value for key, value in merged.items() if value}


def _merge_any(options: list[Json]) -> Json:
    """One object for alternatives: it requires what all require, and describes the choice."""
    forms: dict[str, list[Any]] = {}
    for option in options:
        for name, described in option.get("properties", {}).items():
            if described not in forms.setdefault(name, []):
                forms[name].append(described)
    demands = [option.get("required", []) for option in options]
    choices = dict.fromkeys(" and ".join(names) for names in demands)
    is_choice = len(choices) > 1 and all(choices)
    return {
        "properties": {
            name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
        },
        "required": [name for name in demands[0] if all(name in each for each in demands)],
        "description": f"Give {', or '.join(choices)}." if is_choice else "",
    }
