"""From the inbox to the outbox."""

import asyncio

import pytest

from agent.errors import ThreadkeepError
from agent.tools import files
from tests.fakes.models import KEY, Fail, Say, call
from tests.fakes.server import until
from tests.support import Desk, configure, open_desk, prose, query


def never(seen):
    return asyncio.Event().wait()


async def test_one_turn_at_a_time_in_a_chat_and_many_chats_at_once(home, model):
    release = asyncio.Event()

    async def slowly(seen):
        await release.wait()
        return "at last"

    model.script = [slowly]
    async with open_desk(configure(home, model)) as desk:
        await desk.post("first")
        await until(lambda: model.turns)
        await desk.post("second")
        await desk.post("elsewhere", chat="b")
        await until(lambda: desk.sent)
        release.set()
        await desk.host.idle()
    assert desk.sent == ["re: elsewhere", "at last", "re: second"]
    assert "first" not in model.turns[1].last.text + model.turns[1].blocks[-2].text


async def test_time_and_speaker_go_with_the_message_and_no_hour_resets_the_chat(home, model, clock):
    clock.time = 1_800_071_940  # 03:59
    async with open_desk(configure(home, model), clock) as desk:
        await desk.ask("late")
        clock.time += 120
        await desk.ask("later")
    first, second = model.turns
    assert first.last.text == "[Sat 2027-01-16 03:59 UTC, Ada]\nlate"
    assert second.last.text == "[Sat 2027-01-16 04:01 UTC, Ada]\nlater"
    assert second.prefix[: len(first.prefix)] == first.prefix


async def test_each_conversation_has_its_own_workspace(home, model):
    model.script = [
        call("write_file", path="n.txt", content="mine"),
        "ok",
        call("read_file", path="n.txt"),
    ]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("write")
        assert "No such file" in await desk.ask("read", chat="b")
    assert (home.workspace(1) / "n.txt").read_text() == "mine"


async def test_a_failed_turn_is_explained_once_and_the_message_is_kept(home, model):
    model.script = [Fail(401, {"error": {"message": f"bad key {KEY}"}})]
    async with open_desk(configure(home, model, "anthropic")) as desk:
        told = await desk.ask("remember 4471")
        await desk.ask("again")
    assert "threadkeep setup" in told and KEY not in told
    assert len(desk.sent) == 2 and "remember 4471" in model.turns[-1].text


async def test_a_bug_in_a_turn_does_not_block_the_chat(home, model, monkeypatch):
    async with open_desk(configure(home, model)) as desk:
        with monkeypatch.context() as patch:
            patch.setattr("gateway.conversation.turn.run_hygiene", None)
            assert "Something went wrong" in await desk.ask("one")
        assert await desk.ask("two") == "re: two"


async def test_a_call_left_without_its_result_is_marked_unknown_and_not_run_again(
    home, model, monkeypatch
):
    started = []

    async def hang(function):
        started.append(function)
        await asyncio.Event().wait()

    config = configure(home, model, "anthropic")
    model.script = [call("write_file", path="a", content="x")]
    with monkeypatch.context() as patch:
        patch.setattr(files, "asyncio", type("Stuck", (), {"to_thread": hang}))
        async with open_desk(config) as desk:
            await desk.post("write")
            await until(lambda: started)
    async with open_desk(config) as desk:
        await desk.host.idle()
    assert "outcome of this call is unknown" in model.turns[-1].last.text
    assert len(desk.sent) == 1 and not (home.workspace(1) / "a").exists()


async def test_a_message_that_is_interrupted_every_time_is_set_aside(home, model):
    config, model.otherwise = configure(home, model), never
    for attempt in range(1, 8):
        async with open_desk(config) as desk:
            if attempt == 1:
                await desk.post("poison")
            await until(lambda attempt=attempt: len(model.turns) == attempt)
    async with open_desk(config) as desk:
        await desk.host.idle()
    assert "set it aside" in desk.sent[0]
    assert query(home, "SELECT count(*) FROM messages WHERE content = 'poison'") == [(1,)]


@pytest.mark.parametrize("in_place", [True, False])
async def test_a_reply_is_stored_before_it_is_sent_and_survives_a_rotation(
    home, model, monkeypatch, in_place
):
    model.window = 16_000
    config = configure(home, model, compression={"in_place": in_place, "background": False})
    async with open_desk(config) as desk:
        for n in range(10):
            await desk.ask(prose(600, n))
        with monkeypatch.context() as patch:
            patch.setattr(Desk, "send", lambda *_: asyncio.Event().wait())
            model.script = [Say("Over the line.", prompt_tokens=9_000)]
            await desk.post("cross it")
            await desk.post("compact now")
            await until(lambda: query(home, "SELECT count(*) FROM outbox") == [(2,)])
        assert len(desk.events) == 1
    async with open_desk(config) as desk:
        await desk.host.idle()
    assert desk.sent == ["Over the line.", "re: compact now"] and len(model.turns) == 12


async def test_stop_ends_the_running_turn_and_those_waiting_and_loses_no_message(home, model):
    model.script = [never]
    async with open_desk(configure(home, model, "anthropic")) as desk:
        await desk.post("slow")
        await until(lambda: model.turns)
        await desk.post("waiting")
        await desk.ask("/stop")
        await desk.ask("/stop")
        await desk.ask("next")
    assert desk.sent == ["Stopped.", "Nothing was running.", "re: next"]
    assert "slow" in model.turns[-1].text and "waiting" in model.turns[-1].text


async def test_the_user_is_told_of_a_clipped_message_and_the_model_can_read_all_of_it(home, model):
    model.window = 8_000
    text = f"{prose(10_000)} needle {prose(10_000)}"
    model.script = [call("session_search", message_id=2, offset=text.index("needle"))]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask(text)
    assert "too long" in desk.sent[0] and "#2" in desk.sent[0]
    assert desk.sent[1].startswith("re: needle")


async def test_a_listener_that_fails_costs_no_turn(home, model):
    model.window = 8_000
    async with open_desk(configure(home, model)) as desk:
        desk.hooks.subscribe("session:compress", lambda details: 1 / 0)
        while not desk.events:
            assert (await desk.ask(prose(500))).startswith("re: ")


async def test_start_up_says_what_is_in_force(home, model):
    model.windows["anthropic/claude-sonnet-5.5"] = 200_000
    settings = {"compression": {"model_thresholds": {"claude": 0.4}}, "context": {"engine": "nope"}}
    async with open_desk(configure(home, model, "openrouter", **settings)) as desk:
        banner = "\n".join(desk.banner)
    assert "💾 Prompt caching: ENABLED (Claude via OpenRouter, 5m TTL)" in desk.banner
    assert all(
        words in banner
        for words in ("200,000 tokens (from the server)", "small_context_floor: 0", "`nope`")
    )


async def test_the_long_cache_lifetime_reaches_the_wire(home, model):
    async with open_desk(
        configure(home, model, "anthropic", prompt_caching={"cache_ttl": "1h"})
    ) as desk:
        await desk.ask("hi")
    assert model.turns[0].last.marker == {"type": "ephemeral", "ttl": "1h"}


@pytest.mark.parametrize(
    ("window", "summariser", "allowed", "told"),
    [
        (1_000, None, False, "too small"),
        (200_000, 63_999, False, "allow_small_context"),
    ],
)
async def test_start_up_refuses_windows_that_cannot_work(
    home, model, window, summariser, allowed, told
):
    model.window, model.windows["small"] = window, summariser
    auxiliary = {"compression": {"model": summariser and "small", "allow_small_context": allowed}}
    with pytest.raises(ThreadkeepError, match=told):
        async with open_desk(configure(home, model, auxiliary=auxiliary)):
            pass


async def test_a_main_model_that_summarises_for_itself_has_no_minimum(home, model):
    model.window = 8_000
    async with open_desk(
        configure(home, model, auxiliary={"compression": {"model": "fake-model"}})
    ) as desk:
        await desk.compact_times(1)
    assert model.refused == [] and "Not Yet Summarised" not in model.turns[-1].text
