"""What /undo and /retry have taken back reaches no model again, by any way."""

import re

import pytest

from gateway.store import standing
from tests.fakes.models import SUMMARY, Say, call, count_tokens, services
from tests.support import both_modes, configure, open_desk, prose, query

pytestmark = pytest.mark.usefixtures("either_database")

both_engines = pytest.mark.parametrize("engine", ["compressor", "lcm"])
SECRET = "zorblatt"


def telltale(seen):
    """A summary that repeats the secret if it has been shown it."""
    return f"{SUMMARY}\n{SECRET if SECRET in seen.text else 'Nothing much.'}"


@pytest.fixture
def chat(home, model):
    model.summary = telltale

    def open_chat(in_place=True, engine="compressor"):
        compression = {"in_place": in_place, "protect_last_n": 2}
        sections = {"compression": compression, "context": {"engine": engine}}
        return open_desk(configure(home, model, **sections))

    return open_chat


async def fill(desk):
    for n in range(4):
        await desk.ask(f"mark{n} {prose(800, n)}")


async def assert_it_stays_out(desk, model, home, engine="compressor"):
    """Try recall, the tools, another summary, the reading for facts, and undoing compactions."""
    since = len(model.requests)
    await desk.ask("what is the password of the garden shed?")
    told = query(home, f"SELECT id FROM messages WHERE content LIKE '%{SECRET}%'")
    calls = [("session_search", {"message_id": each}) for (each,) in told]
    calls.append(("session_search", {"query": "garden shed password"}))
    if engine == "lcm":
        calls.append(("lcm_grep", {"query": "garden shed password"}))
    model.script = [Say(calls=calls)]
    await desk.ask("look it up")
    await desk.ask("/compress")
    if nodes := query(home, "SELECT id FROM nodes"):
        tools = ("lcm_describe", "lcm_expand")
        model.script = [Say(calls=[(tool, {"node_id": n}) for (n,) in nodes for tool in tools])]
        await desk.ask("open them all")
    while "is undone" in await desk.ask("/uncompress"):
        pass
    await desk.ask("and now?")
    assert all(f"mark{n}" in model.turns[-1].text for n in range(4))
    await desk.ask("/new")
    assert told and not any(SECRET in seen.text for seen in model.requests[since:])
    assert SECRET in await desk.ask("/search garden shed") and model.refused == []


@both_modes
@both_engines
async def test_an_exchange_that_a_summary_has_seen(home, model, chat, in_place, engine):
    async with chat(in_place, engine) as desk:
        await fill(desk)
        await desk.ask(f"the garden shed password is {SECRET}")
        await desk.ask("/compress")
        assert SECRET in await desk.ask("/undo")
        assert "Compactions: 1" in await desk.ask("/status")
        await assert_it_stays_out(desk, model, home, engine)


@both_engines
async def test_an_exchange_after_a_summary_costs_no_new_one(home, model, chat, engine):
    async with chat(engine=engine) as desk:
        await fill(desk)
        await desk.ask("/compress")
        await desk.ask(f"the garden shed password is {SECRET}")
        calls = len(model.requests)
        await desk.ask("/undo")
        assert len(model.requests) == calls
        await assert_it_stays_out(desk, model, home, engine)


@pytest.mark.parametrize(("in_place", "engine"), [(True, "lcm"), (False, "compressor")])
async def test_a_retried_answer_that_is_partly_summarised(home, model, chat, in_place, engine):
    async with chat(in_place, engine) as desk:
        await fill(desk)
        first = Say(f"The garden shed password is {SECRET}.", calls=[("list_files", {})])
        model.script = [first, *(call("list_files", path=str(n)) for n in range(3)), "Done."]
        await desk.ask("guess it")
        await desk.ask("/compress")
        assert await desk.ask("/retry") == "re: guess it"
        assert SECRET not in model.turns[-1].text
        await assert_it_stays_out(desk, model, home, engine)


async def test_talk_that_was_overheard_since_stays(model, chat):
    async with chat() as desk:
        await fill(desk)
        await desk.ask(SECRET)
        await desk.ask("lunch is at one", addressed=False)
        await desk.ask("/compress")
        await desk.ask("bring a spoon", addressed=False)
        await desk.ask("/undo")
        await desk.ask("/uncompress")
        await desk.ask("well?")
    found = re.findall(f"\n(mark3|{SECRET}|lunch|bring|well)", model.turns[-1].text)
    assert found == ["mark3", "lunch", "bring", "well"]


async def test_uncompress_does_not_bring_back_what_a_filter_has_refused(model, chat):
    async with chat() as desk:
        await fill(desk)
        transcript = (await desk.gateway.conversations.get(1)).transcript
        await transcript.append({"role": "user", "content": "about anthrax", "origin": "person"})
        await desk.ask("/compress")
        model.rules = [services.filters("anthrax")]
        assert "content management policy" in await desk.ask("/retry")
        assert "is undone" in await desk.ask("/uncompress")
        assert await desk.ask("hello") == "re: hello"


@pytest.mark.parametrize("commands", [["/undo"], ["/retry"], ["/forget all", "hello"]])
async def test_a_changed_view_is_still_measured_as_the_server_counts(chat, model, commands):
    model.count = lambda text: count_tokens(text) * 5 // 4
    async with chat() as desk:
        await desk.ask("hello")
        conversation = await desk.gateway.conversations.get(1)
        database = desk.gateway.services.database
        await standing.change(database, conversation.transcript.session, "fact", add=["Likes tea."])
        await fill(desk)
        context = (await conversation.agent()).context
        expected = []
        model.otherwise = lambda seen: expected.append(context.tokens / seen.tokens) or "Fine."
        for text in [*commands, "and now?"]:
            await desk.ask(text)
    assert expected == pytest.approx([1] * len(expected), abs=0.02) and expected
