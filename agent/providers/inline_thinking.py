"""Thinking that a server has left in the reply's text, between tags."""

import re

_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
# Each opening tag with its closing one. All but the first count only at the start of a reply.
TAGS = {f"<{name}>": f"</{name}>" for name in _NAMES} | {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
OPEN, CLOSE = "<think>", "</think>"

_CODE = re.compile(
    r"""^[ >]{0,8}(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ >]{0,8}(?P=fence)|\Z)
      | ^(?:[ ]{4}|\t)[^\n]+
      | (?<!`)(?P<ticks>`{1,3})(?!`)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# Thinking begins and ends where a line or a sentence does. Elsewhere a tag is being talked about.
_TAG_IN_USE = re.compile(
    r"""(?:^|(?<=[.!?。！？]))[ ]?(?:<think>(?![ ][a-z])|</think>)
      | <think>(?=\n)
      | (?<=[\w)…])</think>(?![\u3040-\u9fff,.;:]|[ ][a-z])""",
    re.VERBOSE | re.MULTILINE,
)
_GOES_ON_AS_SENTENCE = re.compile(r" [a-z]")


def blank_code(text: str) -> str:
    """The text with code blocks and spans blanked out, so that a search does not look into them."""
    return _CODE.sub(lambda code: "\0" * len(code[0]), text)


def opening_tag(text: str) -> str | None:
    """The tag with which the text begins to think, if it does."""
    return next((tag for tag in TAGS if text.startswith(tag)), None)


def strip_thinking(text: str) -> str:
    """The answer alone. Tags in code, and tags that a sentence speaks of, stay.

    - A reply may open with thinking. If that is never closed, there is no answer.
    - A chat template may have written the opening tag, so that the reply has only the closing one.
    - Later blocks go if they are closed.
    """
    answer = text
    if lacks_opening_tag(text):
        answer = text[_tags_in_use(text)[0].end() :].lstrip()
    while tag := opening_tag(answer.lstrip()):
        thinking = answer.lstrip().removeprefix(tag)
        end = _find_end(thinking, TAGS[tag])
        if end is None and _GOES_ON_AS_SENTENCE.match(thinking):
            break
        answer = "" if end is None else thinking[end:].lstrip()
    return _strip_later_blocks(answer)


def lacks_opening_tag(text: str) -> bool:
    """Whether the text closes thinking that it has not opened."""
    if CLOSE not in text or opening_tag(text.lstrip()):
        return False
    first = next(iter(_tags_in_use(text)), None)
    if first is None or CLOSE not in first[0]:
        return False
    own_line = text[text.rfind("\n", 0, first.start()) + 1 : first.start()]
    return OPEN not in own_line


def _find_end(text: str, closing_tag: str, start: int = 0) -> int | None:
    """Where the first closing tag ends that is not quoted in backticks."""
    tag = re.escape(closing_tag)
    found = re.compile(f"(?<!`){tag}|{tag}(?!`)").search(text, start)
    return found.end() if found else None


def _tags_in_use(text: str) -> list[re.Match[str]]:
    return list(_TAG_IN_USE.finditer(blank_code(text))) if CLOSE in text else []


def _strip_later_blocks(text: str) -> str:
    kept = []
    position = 0
    for tag in _tags_in_use(text):
        if OPEN not in tag[0] or tag.start() < position:
            continue
        end = _find_end(text, CLOSE, tag.end())
        if end is None:
            break
        kept.append(text[position : tag.end() - len(OPEN)])
        position = end
    return "".join([*kept, text[position:]])
