"""What makes a list of messages acceptable to every provider, and how to make it so."""

from collections.abc import Sequence

from agent.messages import (
    Message,
    Round,
    ToolCall,
    arguments_of,
    calls_of,
    edit,
    note,
    rounds,
    tool_call,
)

INTERRUPTED = "[Interrupted: the outcome of this call is unknown. Check before repeating it.]"


def repair(messages: Sequence[Message]) -> list[Message]:
    """Make a history valid: each call has one result, a unique id and arguments that parse.

    - A call with no result gets a stub, and a result with no call is dropped.
    - Results are put in the order of their calls.
    - An empty or repeated id is replaced, in the call and in its result.
    - Arguments that are no JSON object become `{}`.

    Valid messages come back as the same objects. Each round depends only on those before it, so
    repairing never disturbs a request's prefix.
    """
    used_ids: set[str] = set()
    return [
        message
        for group in rounds(messages)
        if group[0]["role"] != "tool"
        for message in _repair_round(group, used_ids)
    ]


def _repair_round(group: Round, used_ids: set[str]) -> Round:
    first, *results = group
    calls = [_repair_call(call, used_ids) for call in calls_of(first)]
    repaired = [first if calls == calls_of(first) else edit(first, tool_calls=calls)]
    for old, new in zip(calls_of(first), calls, strict=True):
        result = next((r for r in results if r.get("tool_call_id") == old["id"]), None)
        if result is None:
            repaired.append(stub_result(new))
            continue
        results.remove(result)
        repaired.append(result if new["id"] == old["id"] else edit(result, tool_call_id=new["id"]))
    return repaired


def _repair_call(call: ToolCall, used_ids: set[str]) -> ToolCall:
    call_id = call["id"]
    while not call_id or call_id in used_ids:
        call_id = f"{call_id or 'call'}_{len(used_ids)}"
    used_ids.add(call_id)
    if arguments_of(call) is None:
        return tool_call(call_id, call["function"]["name"], "{}")
    return call if call_id == call["id"] else {**call, "id": call_id}


def stub_result(call: ToolCall) -> Message:
    """The result for a call whose real one is missing. It says that the outcome is unknown."""
    return {**note("tool", INTERRUPTED), "tool_call_id": call["id"], "is_error": True}


def unanswered_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls at the very end that have no result yet. Results are stored in call order."""
    for answered, message in enumerate(reversed(messages)):
        if message["role"] != "tool":
            return calls_of(message)[answered:]
    return []
