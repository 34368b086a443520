"""Groups, steering, second thoughts, and a chat's own settings."""

import asyncio

from tests.fakes.models import call
from tests.support import configure, open_desk, prose, query

CHATTER = {"addressed": False, "private": False}


async def test_a_night_of_5_000_messages_costs_nothing_until_someone_asks(home, model):
    model.window = 32_000
    async with open_desk(configure(home, model, "anthropic")) as desk:
        await desk.ask("/pin Be brief.", private=False)
        for n in range(5_000):
            await desk.post(f"line{n} {prose(8, n)}", speaker=f"P{n % 7}", **CHATTER)
        await desk.host.idle()
        assert model.requests == [] and len(desk.sent) == 1
        assert await desk.ask("what did I miss?", private=False) == "re: what did I miss?"
        assert "P3: line17 " in await desk.ask("/search line17")
    seen = model.turns[-1]
    assert (
        "UTC, P1]\nline4999" in seen.text
        and "Ada, to you]" in seen.last.text
        and "Be brief." in seen.text
    )
    assert len(desk.events) == 1 and model.refused == []


async def test_a_new_message_steers_at_the_next_tool_boundary(home, model):
    async def meanwhile(seen):
        await desk.post("no, use metric")
        await desk.post("just chatting", sender="2", **CHATTER)
        await desk.post("my own question", sender="2")
        return call("list_files")

    model.script = [meanwhile, "In metric, then."]
    async with open_desk(configure(home, model, "anthropic")) as desk:
        await desk.ask("measure it")
    assert desk.sent == ["In metric, then.", "re: my own question"] and model.refused == []
    assert [block.text[-14:] for block in model.turns[1].blocks[-3:]] == [
        "(no files)",
        "no, use metric",
        "\njust chatting",
    ]


async def test_stop_wins_over_steering(home, model):
    async def meanwhile(seen):
        await desk.post("and another thing")
        await desk.post("/stop", sender="2")
        await asyncio.Event().wait()

    model.script = [meanwhile]
    async with open_desk(configure(home, model)) as desk:
        assert await desk.ask("go") == "Stopped."
    assert len(model.turns) == 1


async def test_retry_and_undo_change_the_view_and_keep_the_rows(home, model):
    model.thinks = True
    model.script = ["Hi.", call("list_files"), "First try.", "Second try."]
    async with open_desk(configure(home, model, "anthropic")) as desk:
        assert "no message to go back to" in await desk.ask("/retry")
        for text in ("hello", "a poem", "/retry"):
            await desk.ask(text)
        assert (
            desk.sent[-2:] == ["First try.", "Second try."]
            and model.turns[-1].prefix == model.turns[1].prefix
        )
        assert "a poem" in await desk.ask("/undo")
        await desk.ask("a story")
    assert "poem" not in model.turns[-1].text and "try." not in model.turns[-1].text
    assert query(home, "SELECT count(*) FROM messages WHERE content = 'First try.'") == [(1,)]
    assert model.refused == []


async def test_a_chat_has_its_own_persona_and_time_zone(home, model, clock):
    clock.time = 1_800_071_940  # 03:59 UTC
    async with open_desk(configure(home, model, chat={"persona": "A librarian."}), clock) as desk:
        assert "such as Asia/Taipei" in await desk.ask("/timezone taipie")
        assert "Asia/Taipei, where it is 11:59" in await desk.ask("/timezone taipei")
        await desk.ask("/persona A pirate.")
        for chat in "ab":
            await desk.ask("hello", chat=chat)
    own, other = (seen.text for seen in model.turns)
    assert "A pirate." in own and "11:59 CST" in own and "librarian" not in own
    assert "A librarian." in other and "03:59 UTC" in other
