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


def codex_model(endpoint: Endpoint, limits: ModelLimits, supervisor: CodexSupervisor) -> Model:
    """A model that puts each request to Codex, in a thread that is then thrown away."""

    async def ask_once(endpoint: Endpoint, request: Request) -> Stream:
        process = await supervisor.process()
        thread = await CodexThread.open(process, endpoint, ToolRegistry([]), ephemeral=True)
        text = "\n\n".join(map(text_of, request.messages))
        usage = Usage()
        async with aclosing(thread.turn(text, endpoint)) as events:
            async for event in events:
                if isinstance(event, UsageReported):
                    usage = event.usage
                elif isinstance(event, Reply):
                    process.request_nowait("thread/unsubscribe", threadId=thread.id)
                    yield replace(event, usage=usage)

    return Model(endpoint, limits, ask_once)
