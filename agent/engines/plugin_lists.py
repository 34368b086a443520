"""The list of messages that a plugin's engine is given, and the checks on the one it returns."""

import copy
import json
from collections import defaultdict

from agent.compaction.fit import fit
from agent.compaction.job import CompactionJob
from agent.history.reasoning import unbind_reasoning
from agent.history.repair import repair
from agent.history.system_prompt import first_block
from agent.messages import Message, edit, full_text, latest_requests, text_of, without


def copy_for_plugin(messages: list[Message]) -> list[Message]:
    """A copy whose system prompt is plain text. Rules and facts are not the engine's to touch."""
    return [
        {**without(m, "standing"), "content": text_of(first_block(m))}
        if m["role"] == "system"
        else m
        for m in copy.deepcopy(messages)
    ]


def accept_from_plugin(returned: list[Message], job: CompactionJob) -> list[Message]:
    """The plugin's list with our keys restored, made to fit. Raises an error if it is no good."""
    system = [message for message in job.messages[:1] if message["role"] == "system"]
    _check(returned, job, has_system=bool(system))
    rest = _restore_keys(returned[len(system) :], job.messages)
    if system and text_of(returned[0]) != text_of(first_block(system[0])):
        system = [{"role": "system", "content": text_of(returned[0])}]
    return unbind_reasoning(fit(system + rest, job))


def _check(returned: list[Message], job: CompactionJob, has_system: bool) -> None:
    roles = [message["role"] for message in (returned[1:] if has_system else returned)]
    lost_system = has_system and returned[0]["role"] != "system"
    if lost_system or roles[:1] not in (["user"], ["system"]):
        raise ValueError("the list does not open with the system prompt and a user message")
    if set(roles) - {"system", "user", "assistant", "tool"} or repair(returned) != returned:
        raise ValueError("the list is not a valid sequence")
    if roles[-1] == "assistant" and job.messages[-1]["role"] != "assistant":
        raise ValueError("the list ends on the assistant's turn")
    for request in latest_requests(job.messages):
        if not any(m["role"] == "user" and text_of(request) in text_of(m) for m in returned):
            raise ValueError("the latest request is missing")
    if job.total(returned) >= job.total(copy_for_plugin(job.messages)):
        raise ValueError("the list is no smaller")
    json.dumps(returned)  # It has to be stored.


def _restore_keys(returned: list[Message], given: list[Message]) -> list[Message]:
    """Match each returned message with the one that was given, from the end backwards.

    An engine may drop our keys, so messages are matched by their content. One with a known id and
    new text is a shortened copy. Any other holds the engine's own words, and counts as a summary.
    """
    unmatched: defaultdict[object, list[Message]] = defaultdict(list)
    for message in given:
        unmatched[_content_key(message)].append(message)
    known = {(message.get("id"), message["role"]) for message in given}

    def restore(message: Message) -> Message:
        alike = unmatched[_content_key(message)]
        if message in alike:
            alike.remove(message)
            return message
        if alike:
            return alike.pop()
        if "id" in message and (message["id"], message["role"]) in known:
            return edit(message, full_length=len(text_of(message)))
        role = "user" if message["role"] == "system" else message["role"]  # There is only one.
        return {**without(message, "id"), "role": role, "origin": "summary"}

    return [restore(message) for message in reversed(returned)][::-1]


def _content_key(message: Message) -> tuple[str, str | None, str]:
    return message["role"], message.get("tool_call_id"), full_text(message)
