"""Markdown on both platforms."""

import html
import re
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gateway.platforms.markup.entities import render_for_telegram
from gateway.platforms.markup.fences import render_for_discord
from gateway.platforms.markup.splitting import utf16_length
from tests.fakes import specs
from tests.fakes.telegram import complaint_about
from tests.missing_data import needs_data


def telegram(markdown, limit=4_096):
    parts = list(render_for_telegram(markdown, limit))
    assert not any(complaint_about(*part) or utf16_length(part[0]) > limit for part in parts)
    return parts


def discord(markdown, limit=2_000):
    parts = render_for_discord(markdown, limit)
    assert all(
        part.strip() and utf16_length(part) <= limit and part.count("```") % 2 == 0
        for part in parts
    )
    return parts


def letters(text):
    return Counter(filter(str.isalnum, text))


def covered(text, entity):
    start = 2 * entity["offset"]
    return text.encode("utf-16-le")[start : start + 2 * entity["length"]].decode("utf-16-le")


@needs_data("gfm-spec/spec.json")
def test_no_example_of_the_gfm_specification_is_refused_or_loses_text():
    examples = specs.load("gfm-spec/spec.json")
    losses = []
    for example in examples:
        wanted = letters(html.unescape(re.sub(r"(?s)<!--.*?-->|<[^>]*>", "", example["html"])))
        on_telegram = "".join(
            text + "".join(e.get("language", "") for e in entities)
            for text, entities in telegram(example["markdown"])
        )
        on_discord = "".join(discord(example["markdown"]))
        if wanted - letters(on_telegram) or wanted - letters(
            on_discord + html.unescape(on_discord)
        ):
            losses.append(example["example"])
    assert len(examples) == 673 and losses == []


PIECES = [
    "字",
    "字字 ",
    "🙂",
    " ",
    "\n",
    "\n\n",
    "**",
    "_",
    "`",
    "```",
    "\n```py\n",
    "\n```\n",
    "\n> ",
    "\n- ",
    "    ",
]
PIECES += ["[字](https://e.org/(x))", "\n\n|字|字|\n|-|-|\n|字|字|\n\n", "<b>", "\n# "]


@given(st.lists(st.sampled_from(PIECES), max_size=120).map("".join), st.integers(60, 200))
def test_any_markdown_splits_into_valid_parts_that_lose_nothing(markdown, limit):
    for parts in ([text for text, _ in telegram(markdown, limit)], discord(markdown, limit)):
        assert all("".join(parts).count(each) >= markdown.count(each) for each in "字🙂")


def test_code_keeps_its_language_and_indentation_across_a_split():
    code = "\n".join(f"    step_{n}(a<b)" for n in range(700))
    parts = telegram(markdown := f"Here:\n\n```python\n{code}\n```")
    assert len(parts) > 2 and "".join(covered(text, entity) for text, [entity] in parts) == code
    assert {entity["language"] for _, [entity] in parts} == {"python"}
    assert "\n".join(re.findall(r"(?s)```python\n(.*?)\n```", "\n".join(discord(markdown)))) == code


def test_a_fence_with_3_000_characters_and_no_line_break():
    assert "".join(discord("```" + "x" * 3_000)).count("x") == 3_000
    assert telegram("```" + "x" * 3_000)[0][0] == "x" * 3_000


def test_what_only_looks_like_markup_stays_as_it_is():
    [(text, [fence])] = telegram("snake_case_name, a<b, <div>2 * 3</div> $5 and $6\n```\nunclosed")
    assert (
        text == "snake_case_name, a<b, <div>2 * 3</div> $5 and $6\n\nunclosed"
        and fence["type"] == "pre"
    )


def test_links_with_parentheses_work_and_others_show_their_address():
    [(text, [link])] = telegram(
        markdown := "🙂 [Go](https://e.org/Go_(game)) and [this](docs/a.md)"
    )
    assert (covered(text, link), link["url"]) == ("Go", "https://e.org/Go_(game)")
    assert (
        text.endswith("this (docs/a.md)")
        and "(https://e.org/Go_%28game%29)" in discord(markdown)[0]
    )


def test_a_narrow_table_is_aligned_by_width_and_a_wide_one_becomes_records():
    narrow = "| 城市 | n |\n|-|-|\n| 台北 | 1 |\n| Leeds | 22 |"
    aligned = "城市   n\n-----  --\n台北   1\nLeeds  22"
    assert telegram(narrow)[0][0] == aligned and discord(narrow) == [f"```\n{aligned}\n```"]
    wide = f"| name | note |\n|-|-|\n| a | {'long ' * 9}|\n| b | short |"
    assert (
        telegram(wide)[0][0]
        == discord(wide)[0]
        == f"name: a\nnote: {'long ' * 8}long\n\nname: b\nnote: short"
    )


def test_more_entities_than_a_message_takes_go_into_the_next():
    assert [len(entities) for _, entities in telegram("**a** " * 250)] == [100, 100, 50]
