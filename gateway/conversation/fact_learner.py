"""Reads conversations for durable facts, beside their turns and never in their way."""

import logging

from agent.compaction.summary import Summariser
from agent.errors import ThreadkeepError
from agent.memory.facts import batches, extract
from agent.memory.pins import fit_facts
from gateway.models.registry import ModelRegistry
from gateway.runtime.lanes import Lanes
from gateway.store import sessions, standing
from gateway.store.sessions import Session
from gateway.store.spending_caps import PendingCharges
from gateway.store.transcript import Storage

log = logging.getLogger(__name__)


class FactLearner:
    def __init__(self, storage: Storage, models: ModelRegistry, enabled: bool) -> None:
        self._database = storage.database
        self._budget = storage.budget
        self._models = models
        self._enabled = enabled
        self._asking: dict[int, tuple[Session, str]] = {}  # By conversation: who pays.
        self.lanes = Lanes(self._learn, storage.clock)

    def learn_soon(self, session: Session, payer: str) -> None:
        if self._enabled:
            self._asking[session.conversation_id] = session, payer
            self.lanes.wake(session.conversation_id)

    async def _learn(self, conversation_id: int) -> None:
        try:
            if asking := self._asking.pop(conversation_id, None):
                await self._read(*asking)
        except ThreadkeepError as error:
            log.warning("No facts were extracted; the next compaction tries again. %s", error)

    async def _read(self, session: Session, payer: str) -> None:
        choice = await sessions.model_choice(self._database, session.conversation_id)
        setup = await self._models.setup(choice)
        summariser = Summariser(
            setup.model, setup.summary_model, tab := PendingCharges(self._budget, payer)
        )
        window = summariser.model.limits.window
        unread = await standing.unread(self._database, session.conversation_id)
        for chat, through in batches(unread, window):
            known = fit_facts((await standing.load(self._database, session)).standing, 4 * window)[
                "facts"
            ]
            found = await extract(summariser, chat, known)
            await standing.learn(self._database, session, found, through, tab.take())
