"""The ways in which a turn ends: what is stored, and what the user is sent.

`said` is always what the user has last been sent in this turn. Some models say their piece beside
a tool call, and then repeat it or have nothing to add.
"""

from collections.abc import Sequence
from itertools import takewhile

from agent.errors import Cure
from agent.events import Finished
from agent.messages import Message, calls_of, is_request, note, text_of
from agent.providers.wire import Reply

_CUT_OFF = "[The reply stops here: it reached the model's output limit.]"
_EMPTY = "[The model gave an empty reply.]"
_DECLINED = "The model, or its provider's content filter, declined to go on"
_WITHDRAWN = "That exchange has left the model's view, so your next message is judged without it."
_NOT_ANSWERED = "[Not answered.]"


def finish_turn(reply: Reply, said: str = "") -> Finished:
    """The end of a turn whose last reply is its answer."""
    text = _paragraphs(_new_text(reply, said), _CUT_OFF if reply.stop == "length" else "")
    if not (text or said):
        text = _EMPTY
    return Finished(reply.message if reply.text.strip() else note("assistant", text or said), text)


def finish_early(reply: Reply, said: str, reason: str) -> Finished:
    """The end of a turn whose last reply has calls that will not run."""
    text = _paragraphs(_new_text(reply, said), reason)
    return Finished(note("assistant", text), text)


def finish_refused(reply: Reply) -> Finished:
    """The end of a turn that a content filter has refused. The model is not told why."""
    why = (reply.explanation or _DECLINED).rstrip(".")
    text = _paragraphs(_new_text(reply, ""), f"[{why}. {_WITHDRAWN} {Cure.LEAVE_BEHIND}]")
    return Finished(note("assistant", _NOT_ANSWERED), text)


def said_in_turn(messages: Sequence[Message]) -> str:
    """The last text that has gone to the user beside a call, since the latest request."""
    in_turn = takewhile(lambda message: not is_request(message), reversed(messages))
    texts = (text_of(message).strip() for message in in_turn if calls_of(message))
    return next(filter(None, texts), "")


def _new_text(reply: Reply, said: str) -> str:
    """The reply's text, less any opening paragraphs that only repeat what was said."""
    text = text_of(reply.message).strip()
    is_repeat = f"{text}\n\n".startswith(f"{said}\n\n")
    return text.removeprefix(said).strip() if is_repeat else text


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
