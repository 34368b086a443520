"""Thinking that a server has left in the reply's text, between tags."""

import re

_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
# Each opening tag with its closing one. All but the first count only at the start of a reply.
TAGS = {f"<{name}>": f"</{name}>" for name in _NAMES} | {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
OPEN, CLOSE = "<think>", "</think>"

_CODE = re.compile(
    r"""^[ >]{0,8}(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ >]{0,8}(?P=fence)|\Z)
      | ^(?:[ ]{4}|\t)[^\n]+
      | (?<!`)(?P<ticks>`{1,3})(?!`)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# A tag that stands in a sentence as a word does is being talked about.
_TAG_IN_USE = re.compile(
    r"""<think>(?=[\w\n]) | ^<think>(?![ ][a-z])
      | (?<![ "'(“«/])</think> | (?<=[.!?。][ ])</think> | (?<=[ ])</think>(?=\w)""",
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
        answer = OPEN + text[_tags_in_use(text)[0].start() :]
    while tag := opening_tag(answer.lstrip()):
        thinking, closed, rest = answer.lstrip().removeprefix(tag).partition(TAGS[tag])
        if not closed and _GOES_ON_AS_SENTENCE.match(thinking):
            break
        answer = rest.lstrip()
    return _strip_later_blocks(answer)


def lacks_opening_tag(text: str) -> bool:
    """Whether the text closes thinking that it has not opened."""
    if CLOSE not in text or opening_tag(text.lstrip()):
        return False
    first = next(iter(_tags_in_use(text)), None)
    return bool(first and first[0] == CLOSE and OPEN not in blank_code(text)[: first.start()])


def _tags_in_use(text: str) -> list[re.Match[str]]:
    return list(_TAG_IN_USE.finditer(blank_code(text))) if CLOSE in text else []


def _strip_later_blocks(text: str) -> str:
    kept = []
    position = 0
    for tag in _tags_in_use(text):
        if tag[0] == CLOSE or tag.start() < position:
            continue
        end = text.find(CLOSE, tag.end())
        if end < 0:
            break
        kept.append(text[position : tag.start()])
        position = end + len(CLOSE)
    return "".join([*kept, text[position:]])
