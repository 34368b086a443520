"""Changes to the view that are not compactions: repairs, standing notes and recalled passages."""

from agent.context.context import Context
from agent.history.images import limit_images
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.memory.pins import announce_changes, fit_facts, last_announced, restate_standing
from agent.memory.recall import find_quotations
from agent.messages import Message, Standing, calls_of, is_request
from agent.tokens import estimate_tokens_rough

_KEYS_THAT_NEED_A_CHECK = {"tool_calls", "tool_call_id", "images"}


async def rewrite_view(context: Context, messages: list[Message]) -> None:
    """Make `messages` the view. That starts a new prefix."""
    tokens = await context.rough_size_of(messages)
    await context.transcript.rewrite(unbind_reasoning(messages))
    context.note_rewritten(tokens)
    await context.transcript.save_state()


class ViewRepairer:
    """Keeps the view valid for every provider.

    It remembers how far it has checked. Plain text added to a valid list leaves it valid, so most
    turns need no check.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._checked: list[Message] = []
        self._checked_length = 0

    async def repair(self) -> None:
        transcript = self._context.transcript
        if self._may_be_invalid(transcript.messages):
            valid = limit_images(repair(transcript.messages))
            if valid != transcript.messages:
                await rewrite_view(self._context, valid)
        self._checked = transcript.messages
        self._checked_length = len(transcript.messages)

    def _may_be_invalid(self, messages: list[Message]) -> bool:
        if messages is not self._checked:
            return True
        added = messages[self._checked_length :]
        return any(message.keys() & _KEYS_THAT_NEED_A_CHECK for message in added)


async def announce_standing(context: Context, standing: Standing) -> None:
    """Between turns, bring the model up to date on rules, goal and facts.

    A change is appended as a note, which keeps the prefix. The system prompt is rewritten instead
    if nothing has been said yet, or if a fact has been forgotten and so has to leave it.
    """
    messages = context.transcript.messages
    last = messages[-1]
    if is_request(last) or last["role"] == "tool" or calls_of(last):
        return
    before = last_announced(messages)
    now = fit_facts(standing, context.budget.window)
    if before != now and (len(messages) == 1 or before["forgotten"] != now["forgotten"]):
        await rewrite_view(context, restate_standing(messages, now))
    elif notes := announce_changes(before, now):
        await context.transcript.append(*notes)


async def attach_recall(context: Context) -> None:
    """Give a request that has not been sent yet the compacted passages that it concerns."""
    transcript = context.transcript
    last = transcript.messages[-1]
    if not (context.options.recall and is_request(last)):
        return
    quotations = await find_quotations(last, context.seen_by_model(), transcript, context.budget)
    tokens = estimate_tokens_rough(quotations)
    if quotations and context.tokens + tokens <= context.budget.limit:
        context.note_recalled(tokens)
        await transcript.annotate(quotations)
