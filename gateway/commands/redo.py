"""/retry and /undo. They change what the model sees; the messages stay stored."""

from agent.context.edits import rewrite_view
from agent.context.refusals import is_refusal_note
from agent.messages import Message, is_by_person, is_request, text_of, without
from gateway.commands.invocation import Invocation

_NOTHING = "There is no message to go back to since the last compaction or /new."
_MAX_SHOWN = 80


async def retry(invocation: Invocation) -> str:
    # After a restart the new answer goes on where it stood.
    if not (invocation.turn.item.stored or await _go_back_to_request(invocation)):
        return _NOTHING
    await invocation.turn.answer()
    return ""


async def _go_back_to_request(invocation: Invocation) -> bool:
    """Have the view end with the last request, which is put back if it was refused."""
    messages = invocation.transcript.messages
    if (place := _last_refusal(messages)) is not None:
        if request := await invocation.transcript.read(messages[place]["withdrawn"]):
            await _cut(invocation, place, without(request, "refused", "recalled"))
        return request is not None
    if (place := _last_request(messages)) is not None:
        await _cut(invocation, place + 1)
    return place is not None


async def undo(invocation: Invocation) -> str:
    messages = invocation.transcript.messages
    if (place := _last_refusal(messages)) is not None:
        await _cut(invocation, place)
        return "The refused message is gone. Another /undo takes back the exchange before it."
    if (place := _last_request(messages)) is None:
        return _NOTHING
    words = " ".join(text_of(messages[place]).split())
    await _cut(invocation, place)
    shown = words[:_MAX_SHOWN] + ("…" if len(words) > _MAX_SHOWN else "")
    return f"Taken back, with its answer: {shown}\nWhat tools have done is not undone."


def _last_request(messages: list[Message]) -> int | None:
    """The place of the last request by a person, if no summary stands after it."""
    for place in reversed(range(len(messages))):
        if messages[place].get("origin") == "summary":
            break
        if is_request(messages[place]) and is_by_person(messages[place]):
            return place
    return None


def _last_refusal(messages: list[Message]) -> int | None:
    """The place of a refused turn's note, if no request or summary has come since."""
    for place in reversed(range(len(messages))):
        if is_refusal_note(messages[place]):
            return place
        if is_request(messages[place]) or messages[place].get("origin") == "summary":
            break
    return None


async def _cut(invocation: Invocation, place: int, *instead: Message) -> None:
    """Replace the view from that place on, except what others have said since."""
    context = await invocation.context()
    messages = context.transcript.messages
    overheard = [m for m in messages[place:] if m.get("origin") == "overheard"]
    await rewrite_view(context, [*messages[:place], *instead, *overheard])
