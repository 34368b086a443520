import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.platforms.markup.splitting import split_text


@given(st.text(st.sampled_from("ab .\n。字🙂\u200d\u0301"), max_size=300), st.integers(2, 40))
def test_every_part_fits_and_nothing_but_blank_space_is_lost(text, limit):
    parts = split_text(text, limit)
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 2 * limit for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())


@pytest.mark.parametrize("character", ["🙂", "!", "👨‍👩‍👧", "🇹🇼"])
def test_characters_stay_whole(character):
    parts = split_text(character * 5_000, 4_096)
    assert "".join(parts) == character * 5_000
    assert all(part == character * part.count(character) for part in parts)


def test_paragraphs_are_preferred_to_words():
    assert split_text("one two three\n\nfour five six", 22) == [
        "one two three\n\n",
        "four five six",
    ]
