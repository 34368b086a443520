"""Thinking that a server has left in the reply's text, between tags."""

import regex  # Unlike `re`, it releases the GIL while it searches.

_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
# Each opening tag with its closing one. All but the first count only at the start of a reply.
TAGS = {f"<{name}>": f"</{name}>" for name in _NAMES} | {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
OPEN, CLOSE = "<think>", "</think>"

_CODE = regex.compile(
    r"""^[ >]{0,8}(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ >]{0,8}(?P=fence)|\Z)
      | ^(?:[ ]{4}|\t)[^\n]+
      | (?<!`)(?P<ticks>`{1,3})(?!`)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)""",
    regex.VERBOSE | regex.MULTILINE | regex.DOTALL,
)
# Thinking begins and ends where a line or a sentence does. Elsewhere a tag is being talked about.
_TAG_IN_USE = regex.compile(
    r"""(?:^|(?<=[.!?。！？]))[ ]?(?:<think>(?![ ][a-z])|</think>)
      | <think>(?=\n)
      | (?<=[\w)…])</think>(?![\u3040-\u9fff,.;:]|[ ][a-z])""",
    regex.VERBOSE | regex.MULTILINE,
)
_GOES_ON_AS_SENTENCE = regex.compile(r" [a-z]")
_NOT_SPACE = regex.compile(r"\S")


def blank_code(text: str) -> str:
    """The text with code blocks and spans blanked out, so that a search does not look into them."""
    return _CODE.sub(lambda code: "\0" * len(code[0]), text)


def opening_tag(text: str, start: int = 0) -> str | None:
    """The tag with which the text begins to think, if it does."""
    return next((tag for tag in TAGS if text.startswith(tag, start)), None)


def strip_thinking(text: str) -> str:
    """The answer alone. Tags in code, and tags that a sentence speaks of, stay.

    - A reply may open with thinking. If that is never closed, there is no answer.
    - A chat template may have written the opening tag, so that the reply has only the closing one.
    - Later blocks go if they are closed.
    """
    start = _skip_spaces(text, _tags_in_use(text)[0].end()) if lacks_opening_tag(text) else 0
    while tag := opening_tag(text, opening := _skip_spaces(text, start)):
        end = _find_end(text, TAGS[tag], opening + len(tag))
        if end is None and _GOES_ON_AS_SENTENCE.match(text, opening + len(tag)):
            break
        start = len(text) if end is None else _skip_spaces(text, end)
    return _strip_later_blocks(text[start:])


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
    while (start := text.find(closing_tag, start)) >= 0:
        end = start + len(closing_tag)
        if not (text.endswith("`", 0, start) and text.startswith("`", end)):
            return end
        start = end
    return None


def _skip_spaces(text: str, start: int) -> int:
    found = _NOT_SPACE.search(text, start)
    return found.start() if found else len(text)


def _tags_in_use(text: str) -> list[regex.Match[str]]:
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
