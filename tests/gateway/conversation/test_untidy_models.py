"""What reaches the user when a model does not answer as it should."""

import asyncio

import pytest

from tests.fakes import telegram as fake_telegram
from tests.fakes.models import Say, call, services
from tests.fakes.server import until
from tests.support import ROUTES, configure, open_desk, prose, query, threadkeep

every_route = pytest.mark.parametrize("provider", ROUTES)
LIST = [("list_files", {})]
WRITTEN = '{"name": "write_file", "arguments": {"path": "a.txt", "content": "tea"}}'


# Text beside a call


@every_route
async def test_an_answer_beside_a_call_arrives_before_what_follows(home, model, provider):
    model.script = [Say("Boil it for 7 minutes.", LIST), "Timer set."]
    async with open_desk(configure(home, model, provider)) as desk:
        await desk.ask("How long for an egg?")
    assert desk.sent == ["Boil it for 7 minutes.", "Timer set."]


@pytest.mark.parametrize("afterwards", [["Seven minutes."], ["", ""]])
async def test_it_is_not_followed_by_a_repeat_or_a_note_of_emptiness(home, model, afterwards):
    model.script = [Say("Seven minutes.", LIST), *afterwards]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("How long?")
        await desk.ask("thanks")
    assert desk.sent == ["Seven minutes.", "re: thanks"] and model.refused == []


async def test_it_arrives_though_the_turn_then_fails_or_reaches_its_limit(home, model):
    model.script = [Say("One.", LIST), services.fail(402, "No."), *(Say(t, LIST) for t in "AB")]
    async with open_desk(configure(home, model, limits={"steps_per_turn": 1})) as desk:
        await desk.ask("first")
        await desk.ask("second")
    one, failure, a, b = desk.sent
    assert (one, a) == ("One.", "A") and "No." in failure and b.startswith("B\n\nI stopped")


async def test_it_arrives_once_across_a_restart_in_mid_turn(home, model):
    answer = "Seven minutes."
    model.script = [Say(answer, LIST), lambda seen: asyncio.Event().wait(), answer]
    config = configure(home, model)
    async with open_desk(config) as before:
        await before.post("How long?")
        await until(lambda: len(model.requests) == 2 and before.sent)
    async with open_desk(config) as after:
        await after.ask("/title")
    assert len(model.requests) == 3 and [*before.sent, *after.sent][:-1] == [answer]


async def test_in_a_group_it_takes_the_previews_place(model, telegram, running, brisk):
    first = Say("Boil it for 7 minutes.", LIST, before_the_end=lambda: until(lambda: telegram.sent))
    model.script = [first, "Timer set."]
    async with running():
        telegram.say("@keep_bot egg?", chat=-100)
        await until(lambda: telegram.texts == ["Boil it for 7 minutes.", "Timer set."])
    assert telegram.sent[0]["chat_id"] != fake_telegram.USER


async def test_the_terminal_prints_it_once(home, model):
    model.script = [Say("Seven minutes.", LIST), "Timer set."]
    configure(home, model)
    assert (await threadkeep("chat", given="egg?")).out == "Seven minutes.\nTimer set.\n"


# Thinking, calls as text, and silence


@every_route
async def test_thinking_is_neither_posted_nor_stored(home, model, provider):
    model.script = ["<think>Six and six.</think>It is 12."]
    async with open_desk(configure(home, model, provider)) as desk:
        assert await desk.ask("6+6") == "It is 12."
    assert query(home, "SELECT content FROM messages")[-1] == ("It is 12.",)


@every_route
async def test_a_call_written_as_text_runs(home, model, provider):
    model.thinks = True
    model.script = [f"<tool_call>{WRITTEN}</tool_call>", "Saved."]
    async with open_desk(configure(home, model, provider)) as desk:
        await desk.ask("save it")
    assert desk.sent == ["Saved."] and model.refused == []
    assert (home.workspace(1) / "a.txt").read_text() == "tea"


async def test_a_call_amid_prose_is_asked_for_again_and_only_the_prose_is_posted(home, model):
    muddled = f"Saving. <tool_call>{WRITTEN}</tool_call>"
    model.script = [muddled, call("list_files"), "Done.", muddled, muddled]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("one")
        await desk.ask("two")
    did_not_run = "[The model wrote a tool call as text, so it did not run.]"
    assert desk.sent == ["Saving.", "Done.", "Saving.", did_not_run]
    assert "nothing ran" in model.turns[1].last.text
    assert not (home.workspace(1) / "a.txt").exists()


async def test_an_example_of_a_call_is_posted_once_the_model_stands_by_it(home, model):
    model.otherwise = example = 'So: <tool_call>{"name": "f", "arguments": {}}</tool_call> See?'
    async with open_desk(configure(home, model)) as desk:
        assert await desk.ask("show me") == example


async def test_stopping_a_turn_that_was_asked_again_leaves_no_live_instruction(home, model):
    model.script = ["", lambda seen: asyncio.Event().wait()]
    async with open_desk(configure(home, model)) as desk:
        await desk.post("delete everything")
        await until(lambda: len(model.requests) == 2)
        await desk.ask("/stop")
        await desk.ask("hello")
    assert "ended early" in model.turns[-1].blocks[-2].text


@every_route
async def test_an_empty_reply_is_asked_for_once_more_and_the_prefix_holds(home, model, provider):
    model.thinks = True
    model.script = [call("list_files"), "", "Nothing there."]
    async with open_desk(configure(home, model, provider)) as desk:
        await desk.ask("look")
        await desk.ask("ok")
    assert desk.sent == ["Nothing there.", "re: ok"] and model.refused == []
    for earlier, later in zip(model.turns, model.turns[1:], strict=False):
        assert later.prefix[: len(earlier.prefix)] == earlier.prefix


async def test_a_call_that_the_server_could_not_read_is_tried_again(home, model):
    broken = services.fail(400, "Failed to call a function.", code="tool_use_failed")
    model.script = [broken, "Fine.", *[broken] * 3]
    async with open_desk(configure(home, model)) as desk:
        assert await desk.ask("one") == "Fine."
        assert "broken tool calls" in await desk.ask("two")
        assert await desk.ask("three") == "re: three"


# Content filters


@every_route
@pytest.mark.parametrize("as_error", [True, False])
async def test_a_refused_turn_leaves_the_view_and_the_next_one_works(
    home, model, provider, as_error
):
    model.thinks = True
    model.rules = [services.filters("anthrax")] if as_error else []
    model.otherwise = lambda seen: Say("Well", refuses=True) if "anthrax" in seen.text else "Fine."
    async with open_desk(configure(home, model, provider)) as desk:
        await desk.ask("my name is Ada")
        told = await desk.ask("about anthrax")
        assert await desk.ask("never mind") == "Fine."
        assert "about anthrax" in await desk.ask("/search anthrax")
    reason = "content management policy" if as_error else "declined"
    assert ("malware" if (provider, as_error) == ("anthropic", False) else reason) in told
    assert "my name is Ada" in model.turns[-1].text and model.refused == []


async def test_an_earlier_turn_that_failed_goes_only_if_the_refusals_go_on(home, model):
    model.script = [
        services.fail(402, "No."),
        Say(refuses=True),
        "Fine.",
        services.fail(402, "No."),
    ]
    async with open_desk(configure(home, model)) as desk:
        for text in ("locker 4711", "something bad", "ok", "about anthrax"):
            await desk.ask(text)
        assert "locker 4711" in model.turns[-1].text
        model.rules = [services.filters("anthrax")]
        for text in "ab":
            assert "content management policy" in await desk.ask(text)
        assert await desk.ask("c") == "re: c"


async def test_retry_and_undo_after_a_refusal_spare_the_exchange_before_it(home, model):
    model.rules = [services.filters("anthrax")]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("my name is Ada")
        await desk.ask("about anthrax")
        assert "content management policy" in await desk.ask("/retry")
        assert "refused message is gone" in await desk.ask("/undo")
        assert "my name is Ada" in await desk.ask("/undo")
        assert len(model.turns) == 1
        await desk.ask("more anthrax")
        model.rules = []
        assert await desk.ask("/retry") == "re: more anthrax"


async def test_a_refused_tool_result_leaves_too_and_the_model_knows_what_ran(home, model):
    home.workspace(1).mkdir(parents=True)
    (home.workspace(1) / "a.txt").write_text("anthrax")
    model.rules = [services.filters("anthrax")]
    model.script = [call("read_file", path="a.txt")]
    async with open_desk(configure(home, model)) as desk:
        assert "content management policy" in await desk.ask("read it")
        assert await desk.ask("ok") == "re: ok"
    assert "These tools ran: read_file" in model.turns[-1].text


async def test_neither_recall_nor_search_sends_a_refused_message_again(
    home, model, either_database
):
    model.window = 16_000
    model.rules = [services.filters("anthrax")]
    async with open_desk(configure(home, model)) as desk:
        await desk.compact_times(1)
        await desk.ask("zebra quartz marmalade anthrax")
        model.script = [call("session_search", query="zebra quartz"), "Nothing."]
        assert await desk.ask("what about zebra quartz marmalade?") == "Nothing."


async def test_refused_talk_blocks_neither_the_group_nor_the_reading_for_facts(home, model):
    model.rules = [services.filters("anthrax")]
    model.facts = lambda seen: "## New Facts\n" + "- Ada has a cat" * ("my cat" in seen.text)
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello")
        for text in ("anthrax", prose(5), "my cat is ill"):
            await desk.post(text, addressed=False)
        await desk.ask("what do you think?")
        assert await desk.ask("again") == "re: again"
        await desk.ask("/new")
        assert "Ada has a cat" in await desk.ask("/memory")


# Repeated calls


async def test_a_call_that_is_repeated_sets_one_reminder(home, model):
    tea = call("remind", text="tea", in_minutes=5)
    model.script = [tea, tea, call("remind", text="tea", in_minutes=10), "Set."]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("remind me of tea in 5 and in 10 minutes")
        assert (await desk.ask("/reminders")).count("tea") == 2
