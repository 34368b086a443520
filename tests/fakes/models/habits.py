"""The ways in which real servers bend a valid stream. None changes its text or its calls.

A habit turns one protocol's events into others. A framing turns events into a type and a body.
"""

import json
from copy import deepcopy


def _edits(change):
    """A habit that changes a copy of each event in place."""

    def habit(events):
        for event in deepcopy(events):
            if isinstance(event, dict):
                change(event)
            yield event

    habit.__name__ = change.__name__
    return habit


def _deltas(event):
    return [choice["delta"] for choice in event.get("choices") or [] if choice.get("delta")]


def _call_pieces(event):
    return [piece for delta in _deltas(event) for piece in delta.get("tool_calls") or []]


# Chat completions


@_edits
def typed_blocks(event):
    """Mistral's reasoning models."""
    for delta in _deltas(event):
        if isinstance(delta.get("content"), str):
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
            delta["content"] = [thought, {"type": "text", "text": delta["content"]}]


@_edits
def nulls_everywhere(event):
    for delta in _deltas(event):
        for key in ("content", "tool_calls", "refusal", "reasoning", "function_call"):
            delta.setdefault(key, None)
    event |= {"error": None, "usage": event.get("usage"), "choices": event.get("choices") or None}


@_edits
def no_indexes(event):
    for piece in _call_pieces(event):
        piece.pop("index", None)


@_edits
def one_index_and_no_ids(event):
    """Gemini."""
    for piece in _call_pieces(event):
        piece |= {"index": 0, "id": ""}


@_edits
def stop_after_calls(event):
    for choice in event.get("choices") or []:
        choice["finish_reason"] = choice.get("finish_reason") and "stop"


@_edits
def counts_as_text(event):
    for key, count in (event.get("usage") or {}).items():
        event["usage"][key] = str(count) if isinstance(count, int) else count


@_edits
def no_usage(event):
    event.pop("usage", None)


def filter_results_first(events):
    """Azure."""
    yield {"choices": [], "prompt_filter_results": [{"content_filter_results": {}}]}
    yield {"choices": [{"index": 0, "content_filter_results": {}, "finish_reason": None}]}
    yield from events


def no_done(events):
    return [event for event in events if event != "[DONE]"]


def pings(events):
    for event in events:
        yield from ("ping", "null", event)


def arguments_again(events):
    """The last piece of a call's arguments is followed by all of them."""
    so_far = ""
    for event in events:
        yield event
        for piece in _call_pieces(event) if isinstance(event, dict) else []:
            function = piece["function"]
            so_far = ("" if function.get("name") else so_far) + function["arguments"]
            if so_far.endswith("}") and so_far.count("{") == so_far.count("}"):
                again = piece | {"function": {"arguments": so_far}}
                yield {"choices": [{"delta": {"tool_calls": [again]}}]}


# Anthropic Messages


def no_text_starts(events):
    return [e for e in events if e.get("content_block", {}).get("type") != "text"]


@_edits
def no_stop_reason(event):
    if event.get("type") == "message_delta":
        event |= {"delta": {"stop_reason": None}, "usage": None}


def unknown_events(events):
    for event in events:
        yield from ({"type": "something.new", "delta": 1}, event)


# Responses


@_edits
def no_final_output(event):
    """The Codex backend."""
    if "response" in event:
        event["response"]["output"] = []


def text_only_in_deltas(events):
    for event in deepcopy(events):
        for item in [event.get("item", {}), *event.get("response", {}).get("output", [])]:
            if item.get("type") == "message":
                item["content"] = None
        yield event


HABITS = {
    "chat/completions": [
        arguments_again,
        typed_blocks,
        one_index_and_no_ids,
        no_indexes,
        stop_after_calls,
        counts_as_text,
        no_usage,
        filter_results_first,
        nulls_everywhere,
        no_done,
        pings,
    ],
    "messages": [no_text_starts, no_stop_reason, unknown_events],
    "responses": [no_final_output, text_only_in_deltas, unknown_events],
}


# Framings


def _data(event):
    return event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)


def frame(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"


def as_it_should_be(events):
    return "text/event-stream", "".join(f"data: {_data(e)}\n\n" for e in events).encode()


def windows_line_ends(events):
    text = "".join(map(frame, events)).replace("\n", "\r\n")
    return "text/event-stream", text.encode("utf-8-sig")


def terse_and_mislabelled(events):
    return "application/json", "\n\n".join(f"data:{_data(e)}" for e in events).encode()


def no_blank_lines(events):
    return "text/plain", "".join(f"data: {_data(e)}\n" for e in events).encode()


def json_lines(events):
    lines = [_data(event) for event in events if event not in ("ping", "null")]
    return "application/x-ndjson", "\n".join(lines).encode()


FRAMINGS = [as_it_should_be, windows_line_ends, terse_and_mislabelled, no_blank_lines, json_lines]
