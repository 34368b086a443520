import functools
import json
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agent.clock import REAL_TIME
from agent.compaction.budget import CompactionPolicy
from agent.context.options import AgentOptions
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Reply
from agent.tokens import TOKENIZER
from gateway.config.home import Home
from gateway.conversation.conversation import SYSTEM
from gateway.envelopes import Chat
from gateway.store import chats
from gateway.store.db.database import open_database
from tests.fakes.models import SUMMARY, FakeModel
from tests.support import transcript_store


@dataclass
class Figure:
    measure: str
    value: str
    target: str = ""
    met: bool = True


def factless(window, **policy):
    """A model whose summaries have valid headings and no facts: a floor under any real one."""

    async def wire(endpoint, request):
        yield Reply(SUMMARY)

    return AgentOptions(
        Model(Endpoint.of("openai"), ModelLimits(window), wire), CompactionPolicy(**policy)
    )


@asynccontextmanager
async def scratch_home():
    with tempfile.TemporaryDirectory() as folder:
        yield Home(Path(folder))


@asynccontextmanager
async def stored_transcript(place=None, chat=None):
    async with scratch_home() as home, open_database(place or home.database) as database:
        await chats.conversation_of(database, chat or Chat("console", "a"))
        yield await transcript_store(database, REAL_TIME).open(1, SYSTEM)


@asynccontextmanager
async def counting_model(window, clock=None):
    """The fake model server, counting with o200k."""
    async with FakeModel(window, clock) as model:
        model.count = functools.lru_cache(10_000)(await TOKENIZER.counter())
        yield model


def agent_runs(data):
    for name in ("swe-gym-openhands", "swe-smith"):
        with (data / name / "trajectories.jsonl").open(encoding="utf-8") as lines:
            yield from map(json.loads, lines)
