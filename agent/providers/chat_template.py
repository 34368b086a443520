"""What a model's chat template does with tools, found by rendering small chats with it."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agent.messages import Json

_MARK = "threadkeep_mark"  # Put into a chat, and looked for in the prompt.
_TOOL_NAME = "threadkeep_tool"
_TOOL = {"name": _TOOL_NAME, "description": "", "parameters": {"type": "object", "properties": {}}}
_QUESTION = {"role": "user", "content": "Hello"}
_ANSWER = {"role": "assistant", "content": "Hello"}
_CALL_ID = "a1b2c3d4e"  # Mistral's templates insist on nine characters.
_TRAINING_TAG = re.compile(r"\b(end)?generation(?=\s*-?%\})")  # Only transformers knows it.


class ChatTemplate:
    """A model's Jinja template. It came with the download, so it runs in Jinja's sandbox."""

    def __init__(self, source: str) -> None:
        self._source = source

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The template in a model's folder. Of several, it is the one for chats with tools."""
        if (file := folder / "chat_template.jinja").exists():
            return cls(file.read_text(encoding="utf-8"))
        config = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
        source = config.get("chat_template")
        if isinstance(source, list):
            by_name = {each["name"]: each["template"] for each in source}
            source = by_name.get("tool_use") or by_name.get("default")
        return cls(source or "")

    @property
    def switches_thinking(self) -> bool:
        return "enable_thinking" in self._source

    @cached_property
    def shows_tools(self) -> bool:
        return _TOOL_NAME in self._render([_QUESTION])

    @cached_property
    def shows_results(self) -> bool:
        """Whether it has a place for a `tool` message that is tied to no call by an id."""
        result = {"role": "tool", "content": _MARK}
        return self.shows_tools and _MARK in self._render([_QUESTION, _ANSWER, result])

    def write_call(self, name: str, arguments: Json) -> str | None:
        """A call as the template writes it, or None if it cannot stand as a reply's text.

        A reply with only a text shows what surrounds every reply. The call is what stands there
        in a reply with only that call.
        """
        function = {"name": name, "arguments": arguments}
        calls = [{"id": _CALL_ID, "type": "function", "function": function}]
        with_text = self._render([_QUESTION, _ANSWER | {"content": _MARK}])
        with_call = self._render([_QUESTION, {**_ANSWER, "content": "", "tool_calls": calls}])
        before, found, after = with_text.partition(_MARK)
        if not (found and with_call.startswith(before) and with_call.endswith(after)):
            return None
        return with_call.removeprefix(before).removesuffix(after).strip() or None

    def _render(self, messages: Sequence[Json]) -> str:
        """The prompt for this chat with one tool. It is empty if the template fails on it."""
        tools = [{"type": "function", "function": _TOOL}]
        try:
            return self._compiled.render(messages=messages, tools=tools, bos_token="", eos_token="")
        except Exception:  # A template is a program, and can fail in any way.
            return ""

    @cached_property
    def _compiled(self) -> Template:
        """The template with what transformers gives it. Calling `raise_exception` fails as is."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["strftime_now"] = lambda _format: ""
        return environment.from_string(_TRAINING_TAG.sub(r"\1with", self._source))


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter would sort the keys and escape for HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})
