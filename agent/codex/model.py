"""Codex as a model, for single questions such as the search for facts."""

from contextlib import aclosing
from dataclasses import replace

from agent.codex.process import CodexSupervisor
from agent.codex.thread import CodexThread, UsageReported
from agent.messages import text_of
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Reply, Request, Stream, Usage
from agent.tools.registry import ToolRegistry


class CodexModel(Model):
    def __init__(
        self, endpoint: Endpoint, limits: ModelLimits, supervisor: CodexSupervisor
    ) -> None:
        super().__init__(endpoint, limits, self._ask_once)
        self.supervisor = supervisor

    async def _ask_once(self, endpoint: Endpoint, request: Request) -> Stream:
        process, used = await self.supervisor.process(), Usage()
        thread = await CodexThread.open(process, endpoint, ToolRegistry([]), ephemeral=True)
        text = "\n\n".join(map(text_of, request.messages))
        async with aclosing(thread.turn(text, endpoint)) as happenings:
            async for happening in happenings:
                if isinstance(happening, UsageReported):
                    used = happening.usage
                elif isinstance(happening, Reply):
                    process.tell("thread/unsubscribe", threadId=thread.id)
                    yield replace(happening, usage=used)
