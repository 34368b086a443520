"""Other models that answer while the usual one fails. No switch is ever silent."""

import logging

from agent.errors import ThreadkeepError
from agent.providers.errors import ErrorKind, ProviderError
from gateway.conversation.conversation import Conversation
from gateway.models.describe import describe_rereading

log = logging.getLogger(__name__)

_OUTAGES = (ErrorKind.TRANSIENT, ErrorKind.QUOTA, ErrorKind.AUTH, ErrorKind.NOT_FOUND)
_SECONDS = 30 * 60  # Each switch costs a whole uncached request, so they are kept rare.


async def fall_back(conversation: Conversation, error: ProviderError, failed: set[str]) -> str:
    """Move to the next model that has not failed in this turn and say so, or raise the error."""
    route, services = conversation.transcript.state.route, conversation.services
    before, old = route.fallback, (await conversation.context()).setup.model
    failed.add(before)
    for choice in ("", *services.config.settings.model.fallbacks):  # The first is the usual one.
        if choice in failed or error.kind not in _OUTAGES:
            continue
        route.fallback, route.fallback_until = choice, services.storage.clock.now() + _SECONDS
        try:
            context = await conversation.context()
        except ThreadkeepError as unusable:
            log.warning("The fallback %s cannot be used. %s", choice, unusable)
            continue
        if context.setup.model is not old:
            switch = f"Switching from {old.name} to {context.setup.model.name}."
            return f"{error}\n{switch} {await describe_rereading(context)}"
    route.fallback = before
    raise error


async def return_to_usual_model(conversation: Conversation) -> str | None:
    """Between turns: return to the usual model once it has had time to recover, and say so."""
    route, services = conversation.transcript.state.route, conversation.services
    due = services.storage.clock.now() >= route.fallback_until
    if not route.fallback or (
        route.fallback in services.config.settings.model.fallbacks and not due
    ):
        return None
    route.fallback = ""
    context = await conversation.context()
    return f"Switching back to {context.setup.model.name}. {await describe_rereading(context)}"
