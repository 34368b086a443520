import pytest

from agent.messages import _SLICE_CHARS, replace_surrogates


@pytest.mark.parametrize("before", [0, _SLICE_CHARS - 1, _SLICE_CHARS])
def test_lone_surrogates_are_replaced_and_a_pair_is_joined_wherever_it_falls(before):
    start = "é" * before
    text = f"{start}\ud83d\ude42 \ude42 \ud83d"
    assert replace_surrogates(text) == f"{start}🙂 \ufffd \ufffd"
