"""Reads conversations for durable facts, beside their turns and never in their way."""

import asyncio
import logging
from functools import partial

from agent.clock import Clock
from agent.compaction.summary import Summariser
from agent.errors import ThreadkeepError
from agent.memory.facts import ExtractedFacts, extract, extract_in_pieces, split_into_batches
from agent.memory.pins import fit_facts
from agent.providers.errors import OUTAGES, ErrorKind, ProviderError
from gateway.config.schema import Settings
from gateway.models.registry import ModelRegistry
from gateway.runtime.lanes import Lanes
from gateway.runtime.retries import Form, GaveUp, Refusal, attempt
from gateway.store import giving_up, sessions, standing
from gateway.store.db.database import Database
from gateway.store.sessions import Session
from gateway.store.spending_caps import PendingCharges, SpendingCaps

log = logging.getLogger(__name__)

_PROBE = "[user] Hello.\n"
_RETRY_DELAY = 60  # Long enough for a limit on tokens a minute to pass.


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
        self._clock = clock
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
        erasures = await standing.count_erasures(self._database, session.conversation_id)
        unread = await standing.unread(self._database, session.conversation_id)
        for batch, last_id in await asyncio.to_thread(list, split_into_batches(unread, window)):
            choices = await standing.load(self._database, session, self._settings)
            known = fit_facts(choices.standing, 4 * window)["facts"]  # More than a prompt holds.
            try:
                found = await self._read(session, summariser, batch, known)
            except GaveUp as cause:
                await _probe(summariser)
                await giving_up.on_facts(self._database, session, last_id, charges.take(), cause)
                continue
            spent = charges.take()
            if not await standing.learn(self._database, session, found, last_id, spent, erasures):
                return

    async def _read(
        self, session: Session, summariser: Summariser, batch: list[str], known: list[str]
    ) -> ExtractedFacts:
        """Read a batch, whole or else in pieces. An outage is left to the next compaction."""
        forms = [
            partial(self._try_form, summariser, partial(extract, summariser, batch, known)),
            partial(self._try_form, summariser, partial(extract_in_pieces, summariser, batch)),
        ]
        what = f"Reading conversation {session.conversation_id} for facts"
        return await attempt(what, forms, self._clock, reraise=(ProviderError,))

    async def _try_form(self, summariser: Summariser, read: Form[ExtractedFacts]) -> ExtractedFacts:
        """Run a reading. A failure that looks like an outage may be the batch's own fault.

        It counts as a refusal if a probe gets through, and the reading then fails again.
        """
        try:
            return await read()
        except ProviderError as error:
            if _is_about_the_account(error):
                raise
            if error.kind not in OUTAGES or error.kind is ErrorKind.RUNAWAY:
                raise Refusal(error) from error
        await _probe(summariser)
        await self._clock.sleep(_RETRY_DELAY)
        try:
            return await read()
        except ProviderError as error:
            if _is_about_the_account(error):
                raise
            raise Refusal(error) from error


async def _probe(summariser: Summariser) -> None:
    """Read one line. If that raises, there is an outage, and no batch is to blame."""
    await extract(summariser, [_PROBE], [])


def _is_about_the_account(error: ProviderError) -> bool:
    """Whether it is a lack of credit or a named wait, which a small probe might slip past."""
    is_named_wait = error.kind is ErrorKind.TRANSIENT and bool(error.retry_after)
    return error.kind is ErrorKind.QUOTA or is_named_wait
