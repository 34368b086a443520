"""Other people's tool schemas, as providers get them."""

import copy
import json
import re
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from agent.messages import tool_call
from agent.tools.registry import Tool, ToolRegistry, ToolResult
from agent.tools.schemas import mend_schemas

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
BY_ID = {"type": "object", "properties": {"id": NUMBER, "in": TEXT}, "required": ["id", "in"]}
BY_NAME = {"properties": {"name": TEXT, "in": NUMBER}, "required": ["name", "in"]}


def mended(parameters):
    before = copy.deepcopy(parameters)
    result = mend_schemas([{"name": "t", "parameters": parameters}])[0].schema["parameters"]
    assert parameters == before
    Draft202012Validator.check_schema(result)
    assert result["type"] == "object" and isinstance(result["properties"], dict)
    assert not result.keys() & {"anyOf", "oneOf", "allOf", "$ref", "enum", "not"}
    return result


def test_a_valid_schema_is_unchanged_to_the_byte():
    properties = {
        "items": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}], "default": None},
        "type": {"type": ["array", "null"], "items": True, "default": [{"type": "array"}]},
    }
    node = {"properties": {"a b": {"$ref": "#/$defs/Node"}}, "required": []}
    parameters = {"properties": properties, "$defs": {"Node": node}, "type": "object"}
    schema = {"name": "mcp_a-b", "description": "Does.", "parameters": parameters}
    assert json.dumps(mend_schemas([schema])[0].schema) == json.dumps(schema)


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_alternatives_become_one_object_that_describes_the_choice(keyword):
    flat = mended(
        {keyword: [{"$ref": "#/$defs/A"}, BY_NAME, {"type": "null"}], "$defs": {"A": BY_ID}}
    )
    assert flat["properties"] == {"id": NUMBER, "in": {"anyOf": [TEXT, NUMBER]}, "name": TEXT}
    assert flat["required"] == ["in"]
    assert flat["description"] == "Give id and in, or name and in."


def test_all_of_and_a_root_reference_keep_every_requirement():
    assert mended({"allOf": [BY_ID, BY_NAME]})["required"] == ["id", "in", "name"]
    assert BY_ID.items() <= mended({"$ref": "#/definitions/A", "definitions": {"A": BY_ID}}).items()


@pytest.mark.parametrize(
    "root", [None, [], "object", True, {}, TEXT, {"$ref": "#"}, {"properties": None}]
)
def test_what_is_no_object_takes_any_arguments(root):
    assert mended(root) == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": "array", "items": [TEXT]}, {"type": "array", "items": {}, "prefixItems": [TEXT]}),
        ({"type": "str", "required": True, "description": None}, TEXT),
        ({"$ref": "#/$defs/Gone"}, {}),
        ({"type": "integer", "default": {1}, "exclusiveMinimum": True}, NUMBER),
        ("string", TEXT),
    ],
)
def test_a_property_is_mended(written, sent):
    assert mended({"properties": {"a": written}})["properties"]["a"] == sent


def test_depth_and_circles_are_bounded():
    deep = reduce(lambda inner, _: {"properties": {"a": inner}}, range(3_000), TEXT)
    assert len(json.dumps(mend_schemas([{"name": "t", "parameters": deep}])[0].schema)) < 1_000
    mended({"anyOf": [{"$ref": "#"}] * 50})


async def test_a_tool_is_offered_under_valid_names_and_called_with_its_own():
    def echo(number, name):
        async def run(arguments):
            return ToolResult(json.dumps([number, arguments]))

        parameters = {"properties": {"$top": NUMBER, "top": TEXT}, "required": ["$top"]}
        return Tool({"name": name, "parameters": parameters}, run)

    names = ["same", "same", "a.b", "a b", "x" * 70, "1st", ""]
    registry = ToolRegistry(echo(*each) for each in enumerate(names))
    assert len(registry.schemas) == len(names)
    for number, schema in enumerate(registry.schemas):
        assert re.fullmatch(r"[A-Za-z_][\w-]{0,63}", schema["name"]) and schema["description"]
        assert schema["parameters"]["required"] == ["top_2"]
        result = await registry.run(tool_call("1", schema["name"], '{"top_2": 1, "top": "a"}'))
        assert json.loads(result.text) == [number, {"$top": 1, "top": "a"}]


KEYWORDS = st.sampled_from(
    [
        "type",
        "properties",
        "items",
        "required",
        "anyOf",
        "allOf",
        "$ref",
        "$defs",
        "description",
        "a b",
    ]
)
LEAVES = st.sampled_from(
    [None, True, 1, "object", "array", "#", "#/$defs", "#/anyOf/0", "#/properties"]
)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYWORDS, inner)))
def test_any_value_becomes_a_valid_schema_that_needs_no_more_mending(parameters):
    once = mended(parameters)
    assert mended(once) == once
