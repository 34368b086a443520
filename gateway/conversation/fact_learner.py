"""Reads conversations for durable facts, beside their turns and never in their way."""

import logging

from agent.clock import Clock
from agent.compaction.summary import Summariser
from agent.errors import ThreadkeepError
from agent.memory.facts import extract, split_into_batches
from agent.memory.pins import fit_facts
from gateway.config.schema import Settings
from gateway.models.registry import ModelRegistry
from gateway.runtime.lanes import Lanes
from gateway.store import sessions, standing
from gateway.store.db.database import Database
from gateway.store.sessions import Session
from gateway.store.spending_caps import PendingCharges, SpendingCaps

log = logging.getLogger(__name__)


class FactLearner:
    """Has the summary model read what is new in a conversation, and stores the facts it finds."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        settings: Settings,
        models: ModelRegistry,
        caps: SpendingCaps,
    ) -> None:
        self._database = database
        self._settings = settings
        self._models = models
        self._caps = caps
        self._requests: dict[int, tuple[Session, str]] = {}  # By conversation, with who pays.
        self._lanes = Lanes(self._drain, clock)

    def learn_soon(self, session: Session, payer: str) -> None:
        if self._settings.memory.facts:
            self._requests[session.conversation_id] = session, payer
            self._lanes.wake(session.conversation_id)

    async def wait_for(self, conversation_id: int, seconds: float) -> bool:
        """Wait a while for one conversation's reading, and say whether it has ended."""
        return await self._lanes.wait_for(conversation_id, seconds)

    async def idle(self) -> None:
        await self._lanes.idle()

    async def cancel(self, *conversation_ids: int) -> None:
        """Stop reading those conversations, or all."""
        await self._lanes.cancel(*conversation_ids)

    async def _drain(self, conversation_id: int) -> None:
        try:
            if request := self._requests.pop(conversation_id, None):
                await self._learn(*request)
        except ThreadkeepError as error:
            log.warning("No facts were extracted; the next compaction tries again. %s", error)

    async def _learn(self, session: Session, payer: str) -> None:
        choice = await sessions.model_choice(self._database, session.conversation_id)
        options = await self._models.options(choice)
        charges = PendingCharges(self._caps, payer)
        summariser = Summariser(options.model, options.summary_model, charges)
        window = summariser.model.limits.window
        unread = await standing.unread(self._database, session.conversation_id)
        for batch, last_id in split_into_batches(unread, window):
            choices = await standing.load(self._database, session, self._settings)
            known = fit_facts(choices.standing, 4 * window)["facts"]  # More than a prompt holds.
            found = await extract(summariser, batch, known)
            await standing.learn(self._database, session, found, last_id, charges.take())
