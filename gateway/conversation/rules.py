"""Setting a conversation's pinned rules, goal and persona, within what its model has room for."""

from collections.abc import Sequence
from typing import Literal

from agent.errors import ThreadkeepError
from agent.interface import GetAgent
from agent.tokens import estimate_tokens_rough
from gateway.store import standing
from gateway.store.db.database import Database
from gateway.store.transcript import StoredTranscript

_MAX_TOKENS = 4_000


class Rules:
    """One session's pins, goal and persona. They are never shortened, so they have a cap."""

    def __init__(self, database: Database, transcript: StoredTranscript, agent: GetAgent) -> None:
        self._database = database
        self._transcript = transcript
        self._agent = agent

    async def pin(self, rule: str) -> None:
        now = await self._transcript.standing()
        if rule not in now["pins"]:
            await self._require_room([*now["pins"], now["goal"], now["persona"], rule])
            await standing.change(self._database, self._transcript.session, "pin", add=[rule])

    async def set(self, kind: Literal["goal", "persona"], text: str) -> None:
        """An empty text removes it."""
        if text:
            now = await self._transcript.standing()
            other = now["persona"] if kind == "goal" else now["goal"]
            await self._require_room([*now["pins"], other, text])
        await standing.choose(self._database, self._transcript.session, kind, text)

    async def _require_room(self, texts: Sequence[str]) -> None:
        tokens = sum(map(estimate_tokens_rough, texts))
        window = (await self._agent()).context.budget.window
        allowed = min(window // 10, _MAX_TOKENS)
        if tokens > allowed:
            raise ThreadkeepError(
                f"Rules, goal and persona would take about {tokens:,} tokens, and this model has "
                f"room for {allowed:,}. Shorten it, or remove a rule with /unpin."
            )
