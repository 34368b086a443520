"""Codex as a model, for single questions such as the search for facts."""

from contextlib import aclosing
from dataclasses import replace

from agent.codex.process import Supervisor
from agent.codex.thread import Measured, Thread
from agent.messages import text_of
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import Limits
from agent.providers.wire import Reply, Request, Stream, Usage
from agent.tools.registry import Toolbox


class CodexModel(Model):
    def __init__(self, endpoint: Endpoint, limits: Limits, supervisor: Supervisor) -> None:
        super().__init__(endpoint, limits, self._ask_once)
        self.supervisor = supervisor

    async def _ask_once(self, endpoint: Endpoint, request: Request) -> Stream:
        process, used = await self.supervisor.process(), Usage()
        thread = await Thread.open(process, endpoint, Toolbox([]), ephemeral=True)
        text = "\n\n".join(map(text_of, request.messages))
        async with aclosing(thread.turn(text, endpoint)) as happenings:
            async for happening in happenings:
                if isinstance(happening, Measured):
                    used = happening.usage
                elif isinstance(happening, Reply):
                    process.tell("thread/unsubscribe", threadId=thread.id)
                    yield replace(happening, usage=used)
