"""Other models that answer while the usual one fails. No switch is ever silent."""

import logging
from collections.abc import Sequence

from agent.clock import Clock
from agent.errors import ThreadkeepError
from agent.interface import GetAgent
from agent.providers.errors import OUTAGES, ProviderError
from agent.session.state import SessionState
from gateway.models.describe import describe_rereading

log = logging.getLogger(__name__)

_USUAL_MODEL = ""
_STAY_SECONDS = 30 * 60  # Each switch costs a whole uncached request, so they are kept rare.


class Fallbacks:
    """The models in `model.fallbacks`, and which of them a session is using."""

    def __init__(self, models: Sequence[str], clock: Clock) -> None:
        self._models = models
        self._clock = clock

    def current(self, state: SessionState) -> str | None:
        return state.fallback.model if state.fallback.model in self._models else None

    def clear(self, state: SessionState) -> None:
        state.fallback.model = _USUAL_MODEL

    async def switch(
        self, state: SessionState, agent: GetAgent, error: ProviderError, failed: set[str]
    ) -> str:
        """Move to the next model that has not `failed` in this turn, and return what to say.

        If there is none, or another model would not help, the error is raised.
        """
        if error.kind not in OUTAGES:
            raise error
        before = state.fallback.model
        old = (await agent()).context.options.model
        failed.add(before)
        for choice in (_USUAL_MODEL, *self._models):
            if choice in failed:
                continue
            state.fallback.model = choice
            state.fallback.until = self._clock.now() + _STAY_SECONDS
            try:
                context = (await agent()).context
            except ThreadkeepError as unusable:
                log.warning("The fallback %s cannot be used. %s", choice, unusable)
                continue
            if context.options.model is not old:
                switch = f"Switching from {old.name} to {context.options.model.name}."
                return f"{error}\n{switch} {await describe_rereading(context)}"
        state.fallback.model = before
        raise error

    async def switch_back(self, state: SessionState, agent: GetAgent) -> str | None:
        """Return to the usual model once it has had time to recover, and return what to say."""
        if state.fallback.model == _USUAL_MODEL:
            return None
        if self.current(state) and self._clock.now() < state.fallback.until:
            return None
        self.clear(state)
        context = (await agent()).context
        switch = f"Switching back to {context.options.model.name}."
        return f"{switch} {await describe_rereading(context)}"
