"""Markdown that is deep, long or both: bounded work and depth, and no text lost."""

import inspect
import random
import sys

import pytest

from gateway.platforms.markup import is_plain, limits
from gateway.platforms.markup.splitting import utf16_length
from tests.awkward_markdown import SHAPES, platforms, random_shape
from tests.fakes.telegram import complaint_about
from tests.gateway.platforms.markup.test_markdown import covered, discord, telegram

TELEGRAM, DISCORD = platforms()
MAX_FRAMES = 250
chance = random.Random(0)
CASES = SHAPES | dict(random_shape(chance) for _ in range(15))


def count_calls(work):
    """How many Python functions the work calls, on a short stack."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    tracer, frames = sys.gettrace(), sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + MAX_FRAMES)
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(tracer)
        sys.setrecursionlimit(frames)
    return calls


@pytest.mark.parametrize("name", CASES)
def test_awkward_markdown_takes_linear_work_and_loses_nothing(name):
    small, large = CASES[name](400), CASES[name](1_600)
    on_telegram = []
    TELEGRAM.split("*Imports* are not counted.", True)
    few = count_calls(lambda: TELEGRAM.split(small, True))
    many = count_calls(lambda: on_telegram.extend(TELEGRAM.split(large, True)))
    on_discord = DISCORD.split(large, True)

    assert many < 6 * max(few, 1_000) and many < 150 * len(large)
    assert not any(complaint_about(part.text, part.entities) for part in on_telegram)
    assert all(part.text.strip() and utf16_length(part.text) <= 2_000 for part in on_discord)
    for parts in (on_telegram, on_discord):
        shown = "".join(part.text for part in parts)
        assert shown.count("字") >= large.count("字")
        assert len(shown) < 25 * len(large)


@pytest.mark.parametrize(
    "awkward", ["*" * 500 + "word" + "*" * 500, f"![{'*' * 80}a{'*' * 80}](b)"]
)
def test_a_paragraph_that_is_too_deep_stays_as_written_and_the_others_are_formatted(awkward):
    [(text, entities)] = telegram(f"**before**\n\n{awkward}\n\n**after**")
    assert text == f"before\n\n{awkward}\n\nafter"
    assert [covered(text, entity) for entity in entities] == ["before", "after"]


@pytest.mark.parametrize("mark", ["> ", "- ", "> 1. "])
def test_blocks_beyond_the_deepest_level_stay_as_written(mark):
    [(text, _)] = telegram(f"{mark * 200}deep\n\n**after**")
    assert text.endswith(f"{mark * 150}deep\n\nafter")


@pytest.mark.parametrize("platform", [TELEGRAM, DISCORD])
@pytest.mark.parametrize("ending", ["b", "**b**"])
def test_60_000_newlines_make_no_blank_messages(platform, ending):
    parts = platform.split("a" + "\n" * 60_000 + ending, True)
    assert "".join(part.text for part in parts).replace("*", "").split() == ["a", "b"]
    assert all(part.text.strip() for part in parts)


@pytest.mark.parametrize("text", ["a\n\n\n- b", "  12) b", "a\n===", "\tb", "a\n    b", "a *b*"])
def test_markdown_is_not_taken_for_plain_text(text):
    assert not is_plain(text) and is_plain("It is 12.\n\n\nA well-known sum: 1 + 11.")


def test_a_reply_of_264_000_characters_is_formatted_to_its_end():
    section = (
        "## A step\n\nFirst **read** the [guide](https://e.org/guide), which says what the "
        "settings mean and when they are read. Then change one of them at a time.\n\n"
        "- Run `check` to see that the file is still valid.\n- Restart the service.\n\n"
        "```sh\ncheck --all settings.yaml\n```\n\n"
    )
    parts = telegram(section * (264_000 // len(section)))
    assert not any("**" in text for text, _ in parts)


@pytest.mark.parametrize("limit", ["_MAX_CHARS", "_MAX_STEPS"])
def test_markdown_beyond_a_limit_on_the_whole_goes_as_written(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 100)
    markdown = "- **a**\n" * 50
    assert telegram(markdown) == [(markdown, [])] and discord(markdown) == [markdown]


def test_cells_beyond_the_header_and_unused_definitions_are_kept():
    table = "| a | b |\n|-|-|\n| 1 | x | y |"
    assert telegram(table)[0][0].endswith("1  x | y") and "1  x | y" in discord(table)[0]
    [(text, [link])] = telegram("[one][1]\n\n[1]: https://e.org/1\n[2]: https://e.org/2")
    assert (text, link["url"]) == ("one\n\n[2]: https://e.org/2", "https://e.org/1")
