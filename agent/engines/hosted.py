"""A plugin's engine at work in a context. What it returns is checked before anything commits."""

import asyncio
import copy
import json
import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from agent.compaction.fit import clipping_notices, fit
from agent.compaction.job import CompactionJob
from agent.context_compressor import ContextCompressor
from agent.engines.plugin_engine import EngineFailed, PluginEngine
from agent.events import Compacted, Outcome, Skipped
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.history.system_prompt import first_block
from agent.messages import Json, Message, edit, full_text, latest_requests, text_of, without
from agent.session.transcript import Transcript
from agent.tools.registry import Tool, ToolResult

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HostedEngine:
    guest: PluginEngine
    builtin: ContextCompressor
    transcript: Transcript

    def tools(self) -> list[Tool]:
        return [Tool(each, partial(self._run_tool, each["name"])) for each in self.guest.schemas]

    async def _run_tool(self, name: str, arguments: Json) -> ToolResult:
        messages = _for_guest(self.transcript.messages)
        try:
            result = await self.guest.ask("handle_tool_call", name, arguments, messages=messages)
        except EngineFailed:
            return ToolResult.error("The tool failed. Use session_search instead.", name)
        text = result if isinstance(result, str) else json.dumps(result, default=str)
        return ToolResult(text, f"{name}: ok")

    async def should_compress(self, tokens: int) -> bool:
        try:
            return bool(await self.guest.ask("should_compress", tokens))
        except EngineFailed:
            return self.builtin.should_compress(tokens)

    async def compact(self, job: CompactionJob) -> Outcome:
        """The engine's result if it passes the checks; otherwise the built-in takes over."""
        outcome = None if job.overdue else await self._attempt(job)
        return outcome or await self.builtin.compact(job)

    async def _attempt(self, job: CompactionJob) -> Outcome | None:
        name, guard = self.guest.name, self.transcript.state.guard
        focus = {"focus_topic": job.focus} if job.focus else {}  # Older engines do not take one.
        try:
            result = await self.guest.ask(
                "compress", _for_guest(job.messages), current_tokens=job.tokens, **focus
            )
            if result == _for_guest(job.messages) and not job.must_shrink:
                guard.record_saving(job.tokens, job.tokens)
                return Skipped(f"{name} found nothing to compact")
            messages = await asyncio.to_thread(_checked, result, job)
        except EngineFailed:
            return None
        except Exception as error:
            log.error(
                "The %s engine's list is no good (%r), so the built-in takes over.", name, error
            )
            return None
        guard.record_saving(job.tokens, after := job.total(messages))
        notices = clipping_notices(job.messages, messages)
        return Compacted(messages, job.tokens, after, notices, by_plugin=True)


def _for_guest(messages: list[Message]) -> list[Message]:
    """A copy whose system prompt is plain text. Rules and memory are not the engine's to touch."""
    return [
        {**without(m, "standing"), "content": text_of(first_block(m))}
        if m["role"] == "system"
        else m
        for m in copy.deepcopy(messages)
    ]


def _checked(result: list[Message], job: CompactionJob) -> list[Message]:
    system = [message for message in job.messages[:1] if message["role"] == "system"]
    spoken = [message["role"] for message in result[len(system) :]]
    if (system and result[0]["role"] != "system") or spoken[:1] not in (["user"], ["system"]):
        raise ValueError("the list does not open with the system prompt and a user message")
    if set(spoken) - {"system", "user", "assistant", "tool"} or repair(result) != result:
        raise ValueError("the list is not a valid sequence")
    if spoken[-1] == "assistant" and job.messages[-1]["role"] != "assistant":
        raise ValueError("the list ends on the assistant's turn")
    for request in latest_requests(job.messages):
        if not any(m["role"] == "user" and text_of(request) in text_of(m) for m in result):
            raise ValueError("the latest request is missing")
    if job.total(result) >= job.total(_for_guest(job.messages)):
        raise ValueError("the list is no smaller")
    json.dumps(result)  # It has to be stored.
    if system and text_of(result[0]) != text_of(first_block(system[0])):
        system = [{"role": "system", "content": text_of(result[0])}]
    return unbind_reasoning(fit(system + _attributed(result[len(system) :], job.messages), job))


def _attributed(result: list[Message], given: list[Message]) -> list[Message]:
    """Tell the engine's own words from people's, whether or not it has kept our keys."""
    unclaimed: defaultdict[object, list[Message]] = defaultdict(list)
    for message in given:
        unclaimed[_essence(message)].append(message)
    known = {(message.get("id"), message["role"]) for message in given}

    def attribute(message: Message) -> Message:
        alike = unclaimed[_essence(message)]
        if message in alike:
            alike.remove(message)
            return message
        if alike:
            return alike.pop()
        if "id" in message and (message["id"], message["role"]) in known:
            return edit(message, full_length=len(text_of(message)))
        role = "user" if message["role"] == "system" else message["role"]  # There is only one.
        return {**without(message, "id"), "role": role, "origin": "summary"}

    return [attribute(message) for message in reversed(result)][::-1]


def _essence(message: Message) -> tuple[str, str | None, str]:
    return message["role"], message.get("tool_call_id"), full_text(message)
