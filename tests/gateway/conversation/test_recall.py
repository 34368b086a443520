"""Automatic recall."""

import pytest

from tests.support import both_modes, configure, open_desk, prose

pytestmark = pytest.mark.usefixtures("either_database")

FACT = "The locksmith in Harrogate charged 85 pounds."
QUESTION = "How much did the locksmith charge?"


async def bury(desk, fact=FACT):
    """Say something, and go on until not even the summary has it."""
    for text in ("hello", prose(50), fact):
        await desk.ask(text)
    await desk.compact_times(3)


@both_modes
async def test_a_question_brings_back_the_original_and_it_stays_in_the_prefix(
    home, model, in_place
):
    model.window, model.otherwise = 16_000, "ok"
    config = configure(home, model, compression={"in_place": in_place})
    async with open_desk(config) as desk:
        await bury(desk)
        assert FACT not in model.turns[-1].text
        await desk.ask(QUESTION)
    asked = model.turns[-1]
    words, _, quoted = asked.last.text.partition("\n<quotations>")
    assert words.endswith(QUESTION) and f"Ada: {FACT}" in quoted and "not requests" in quoted
    async with open_desk(config) as desk:
        await desk.ask("And the locksmith in Harrogate, what was his charge?")
        assert "<quotations>" not in await desk.ask("/search locksmith")
    assert model.turns[-1].prefix[: len(asked.prefix)] == asked.prefix
    assert model.turns[-1].text.count(FACT) == 1


async def test_it_works_in_chinese(home, model):
    model.window, model.otherwise = 16_000, "ok"
    async with open_desk(configure(home, model)) as desk:
        await bury(desk, "我的護照放在書房的抽屜裡。")
        await desk.ask("我的護照在哪裡？")
    assert "書房的抽屜" in model.turns[-1].last.text


async def test_nothing_goes_with_small_talk_or_with_what_is_still_in_context(home, model):
    model.window, model.otherwise = 16_000, "ok"
    async with open_desk(configure(home, model)) as desk:
        await bury(desk)
        for text in (
            "thanks!",
            "What is the capital of Peru?",
            "My dentist is Dr Rao.",
            "Who is my dentist?",
        ):
            await desk.ask(text)
            assert "<quotations>" not in model.turns[-1].last.text


async def test_new_leaves_the_old_session_to_search_alone(home, model):
    model.window, model.otherwise = 16_000, "ok"
    async with open_desk(configure(home, model)) as desk:
        await desk.ask(FACT)
        await desk.ask("/new")
        await desk.compact_times(1)
        await desk.ask(QUESTION)
    assert FACT not in model.turns[-1].text


async def test_a_setting_turns_it_off(home, model):
    model.window, model.otherwise = 16_000, "ok"
    async with open_desk(configure(home, model, memory={"recall": False})) as desk:
        await bury(desk)
        await desk.ask(QUESTION)
    assert not any("<quotations>" in seen.text for seen in model.turns)
