"""A thread in a Codex process, and its turns as a stream of our own events."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from agent.codex.process import CodexProcess
from agent.errors import Cure
from agent.events import Notice, Retrying, TextDelta, ToolStarted
from agent.messages import Json, tool_call
from agent.progress import note_progress
from agent.providers.endpoint import CODEX_CHOOSES, Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.wire import Reply, Usage
from agent.tools.registry import Approve, ToolError, ToolRegistry

_SILENCE_TIMEOUT = 900
_INTERRUPT_TIMEOUT = 3
_TOOL_ITEMS = ("commandExecution", "fileChange", "mcpToolCall", "webSearch")
_QUESTIONS = {
    "item/commandExecution/requestApproval": "Let Codex run this, perhaps outside its sandbox?",
    "item/fileChange/requestApproval": "Let Codex make this change?",
}
_ERROR_KINDS = {
    "contextWindowExceeded": ErrorKind.OVERFLOW,
    "usageLimitExceeded": ErrorKind.QUOTA,
    "unauthorized": ErrorKind.AUTH,
    "badRequest": ErrorKind.REFUSED,
}


@dataclass(frozen=True)
class UsageReported:
    """Codex has made a model call."""

    usage: Usage
    size: int  # Of the thread, now.
    window: int | None


@dataclass(frozen=True)
class ThreadCompacted:
    """Codex has compacted the thread."""


@dataclass(frozen=True)
class InputAccepted:
    """Codex has the input."""


CodexEvent = (
    TextDelta
    | ToolStarted
    | Notice
    | Retrying
    | UsageReported
    | ThreadCompacted
    | InputAccepted
    | Reply
)


@dataclass
class CodexThread:
    """Codex's copy of one conversation. It runs one turn at a time."""

    process: CodexProcess
    id: str
    tools: ToolRegistry
    approve: Approve | None = None
    _changes: dict[str, str] = field(default_factory=dict)  # Proposed edits, by their item's id.
    _texts: list[str] = field(default_factory=list)

    @classmethod
    async def open(
        cls,
        process: CodexProcess,
        endpoint: Endpoint,
        tools: ToolRegistry,
        approve: Approve | None = None,
        resume: str = "",
        **options: Any,
    ) -> Self:
        """Resume the thread with that id, or start one."""
        options |= {"sandbox": "read-only", "approvalPolicy": "untrusted"}
        options |= _model_option(endpoint)
        if resume:
            opened = await process.request(
                "thread/resume", threadId=resume, excludeTurns=True, **options
            )
        else:
            offered = list(map(_as_dynamic_tool, tools.schemas))
            opened = await process.request("thread/start", dynamicTools=offered, **options)
        return cls(process, opened["thread"]["id"], tools, approve)

    def turn(self, text: str, endpoint: Endpoint) -> AsyncGenerator[CodexEvent, None]:
        options = _model_option(endpoint)
        if effort := endpoint.tuning.reasoning_effort:
            options["effort"] = effort
        return self._run("turn/start", input=[{"type": "text", "text": text}], **options)

    def compact(self) -> AsyncGenerator[CodexEvent, None]:
        return self._run("thread/compact/start")

    async def _run(self, method: str, **params: Any) -> AsyncGenerator[CodexEvent, None]:
        """Start a turn and yield its events, the last of which is a `Reply`.

        Leaving sooner interrupts the turn.
        """
        queue = self.process.queues[self.id] = asyncio.Queue[Json | None]()
        self._texts = []
        turn_id = None
        completed = False
        try:
            await self.process.request(method, threadId=self.id, **params)
            yield InputAccepted()
            while not completed:
                message = await self._next(queue)
                details = message.get("params") or {}
                if message["method"] == "turn/started":
                    turn_id = details["turn"]["id"]
                if "id" in message:
                    if served := await self._serve(message):
                        yield served
                elif turn_id:  # Anything before that is left over from an earlier turn.
                    completed = message["method"] == "turn/completed"
                    if event := self._translate(message["method"], details):
                        yield event
        except (asyncio.CancelledError, GeneratorExit):
            if not completed:
                await self._interrupt(queue, turn_id)
            raise
        finally:
            del self.process.queues[self.id]

    async def _next(self, queue: asyncio.Queue[Json | None]) -> Json:
        try:
            message = await asyncio.wait_for(queue.get(), _SILENCE_TIMEOUT)
        except TimeoutError:
            message = None
            await self.process.close()
        if message is None:
            raise self.process.exit_error()
        note_progress()
        return message

    async def _interrupt(self, queue: asyncio.Queue[Json | None], turn_id: str | None) -> None:
        """End the turn and wait briefly for that, or the next input would join it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_INTERRUPT_TIMEOUT):
                if turn_id:
                    self.process.request_nowait("turn/interrupt", threadId=self.id, turnId=turn_id)
                while (message := await queue.get()) and message["method"] != "turn/completed":
                    if "id" in message:
                        self.process.decline(message)
                    elif message["method"] == "turn/started":
                        started = message["params"]["turn"]["id"]
                        self.process.request_nowait(
                            "turn/interrupt", threadId=self.id, turnId=started
                        )

    async def _serve(self, request: Json) -> CodexEvent | None:
        """Answer a request from Codex: a call to one of our tools, or a request for approval."""
        if request["method"] != "item/tool/call":
            return await self._decide(request)
        params = request["params"]
        call = tool_call(params["callId"], params["tool"], json.dumps(params["arguments"]))
        result = await self.tools.run(call)
        content = [{"type": "inputText", "text": result.to_message(call)["content"]}]
        answer = {"contentItems": content, "success": not result.is_error}
        self.process.send(id=request["id"], result=answer)
        return ToolStarted(params["tool"])

    async def _decide(self, request: Json) -> Notice | None:
        """Put a request for approval to the user. If it is declined, say why."""
        params = request["params"]
        accepted = False
        what = params.get("command") or self._changes.pop(params.get("itemId"), "")
        try:
            if not (self.approve and what and request["method"] in _QUESTIONS):
                raise ToolError("I cannot pass such a request on.")
            await self.approve(f"{_QUESTIONS[request['method']]}\n{what}")
            accepted = True
        except ToolError as refusal:
            return Notice(f"Codex asked for approval, and I declined. {refusal}")
        finally:
            if accepted:
                self.process.send(id=request["id"], result={"decision": "accept"})
            else:
                self.process.decline(request)
        return None

    def _translate(self, method: str, details: Json) -> CodexEvent | None:
        """The event that a notification from Codex means, if any."""
        match method, details:
            case "item/agentMessage/delta", {"delta": text}:
                return TextDelta(text)
            case "item/started", {"item": {"type": "fileChange", "id": item, "changes": changes}}:
                self._changes[item] = "\n".join(f"{c['path']}\n{c['diff']}" for c in changes)
            case "item/started", {"item": {"type": kind}} if kind in _TOOL_ITEMS:
                return ToolStarted(kind)
            case "item/completed", {"item": {"type": "agentMessage", "text": text}}:
                self._texts.append(text)
            case "item/completed", {"item": {"type": "contextCompaction"}}:
                return ThreadCompacted()
            case "thread/tokenUsage/updated", {"tokenUsage": {"last": last} as usage}:
                return UsageReported(
                    _usage(last), last["totalTokens"], usage.get("modelContextWindow")
                )
            case "error", {"willRetry": True, "error": error}:
                return Retrying(str(_as_error(error)), 0)
            case "turn/completed", {"turn": turn}:
                return self._as_reply(turn)
        return None

    def _as_reply(self, turn: Json) -> Reply:
        if turn["status"] != "completed":
            raise _as_error(turn.get("error") or {"message": f"the turn was {turn['status']}"})
        return Reply("\n\n".join(filter(None, self._texts)))


def _model_option(endpoint: Endpoint) -> Json:
    return {} if endpoint.model == CODEX_CHOOSES else {"model": endpoint.sent_model}


def _as_dynamic_tool(schema: Json) -> Json:
    named = {"name": schema["name"], "description": schema["description"]}
    return {"type": "function", **named, "inputSchema": schema["parameters"]}


def _usage(counts: Json) -> Usage:
    return Usage(
        counts.get("inputTokens") or 0,
        counts.get("outputTokens") or 0,
        counts.get("cachedInputTokens") or 0,
        counts.get("cacheWriteInputTokens") or 0,
    )


def _as_error(error: Json) -> ProviderError:
    kind = _ERROR_KINDS.get(str(error.get("codexErrorInfo")), ErrorKind.TRANSIENT)
    cure = {ErrorKind.AUTH: " Run `codex login`.", ErrorKind.OVERFLOW: f" {Cure.COMPACT}"}.get(
        kind, ""
    )
    return ProviderError(
        kind,
        f"Codex answered: {str(error.get('message'))[:300].rstrip('.')}.{cure}",
        quotes_server=True,
    )
