"""A message that cannot be answered costs its chat nothing else."""

import asyncio

import pytest

from gateway.envelopes import Attachment
from gateway.platforms.base import TryLater
from gateway.store import rows, set_aside
from gateway.store.transcript import StoredTranscript
from tests.fakes.models import Fail, call
from tests.fakes.server import until
from tests.gateway.inbox.test_set_aside import aside, failing_on, retry_all
from tests.support import Desk, configure, open_desk, query

pytestmark = pytest.mark.usefixtures("either_database")

OVERHEARD = {"addressed": False, "sender": "2"}
FILE = (Attachment("file", "a.txt"),)


def poisoned(failure):
    return lambda seen: failure if "poison" in seen.text else "Fine."


def originals(home, text):
    found = query(home, "SELECT content FROM messages WHERE original_id IS NULL")
    return found.count((text,))


@pytest.mark.parametrize("failure", [400, 500, "ours"])
async def test_a_message_that_always_fails_leaves_the_view_and_can_be_retried(
    home, model, monkeypatch, failure
):
    async def hygiene(agent):
        if failure == "ours" and "poison" in repr(agent.context.transcript.messages):
            raise ValueError

    monkeypatch.setattr("gateway.conversation.turn.run_hygiene", hygiene)
    model.otherwise = poisoned(Fail(failure, {"error": {"message": "Bad input: poison"}}))
    async with open_desk(configure(home, model, "anthropic")) as desk:
        for text in ("hello", "poison", "next"):
            await desk.ask(text)
        _, told, answer = desk.sent
        assert "“poison”" in told and "threadkeep queue" in told and answer == "Fine."
        assert "hello" in model.turns[-1].text and "poison" not in repr(await aside(desk))
        assert "set it aside" in (await retry_all(desk))[0]
        model.otherwise = failure = "Mended."
        assert await retry_all(desk) == ["Mended."] and await aside(desk) == []
        assert model.turns[-1].text.count("poison") == originals(home, "poison") == 1
        assert (await desk.ask("/search poison")).count("poison") == 1
        await desk.ask("/undo")
        await desk.ask("last")
    assert "next" in model.turns[-1].text and "poison" not in model.turns[-1].text
    assert model.refused == []


async def test_retry_sends_a_withdrawn_message_again(home, model):
    model.otherwise = poisoned(Fail(400))
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("poison")
        await desk.ask("/retry")
        assert await desk.ask("next") == "Fine."
        await desk.ask("poison again")
        model.otherwise = "Mended."
        assert await desk.ask("/retry") == "Mended." and "again" in model.turns[-1].last.text


@pytest.mark.parametrize(
    "failure",
    [Fail(400), Fail(401), Fail(503), poisoned(Fail(429)), poisoned(Fail(402))],
    ids=["setting", "key", "outage", "rate limit", "credit"],
)
async def test_a_message_that_is_not_the_cause_stays_in_the_conversation(home, model, failure):
    model.otherwise = failure
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("no poison")
        model.otherwise = "Back."
        assert await desk.ask("next") == "Back." and await aside(desk) == []
    assert "no poison" in model.turns[-1].text


@pytest.mark.parametrize("failures", [[Fail(400)], [Fail(503)] * 6])
async def test_an_outage_that_ends_just_before_the_probe_costs_nothing(home, model, failures):
    model.script = failures[:]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hi")
    assert desk.sent == ["re: hi"]


async def test_a_bad_message_that_came_in_an_outage_goes_with_the_second_failure(home, model):
    model.script, model.otherwise = [Fail(401)], poisoned(Fail(400))
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("poison")
        await desk.ask("one")
        assert "“poison”" in await desk.ask("two")
        assert await desk.ask("three") == "Fine." and len(await aside(desk)) == 2


@pytest.mark.parametrize(("status", "cure"), [(400, "/undo"), (500, "/compress")])
async def test_no_message_is_withdrawn_for_a_cause_in_older_history(home, model, status, cure):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("old poison")
        model.otherwise = poisoned(Fail(status))
        await desk.post("small talk", **OVERHEARD)
        for text in ("hello", "again"):
            told = await desk.ask(text)
            assert all(word in told for word in (cure, "/new", "/model", "is kept"))
        model.otherwise = "Back."
        assert await desk.ask("next") == "Back." and await aside(desk) == []
    assert all(text in model.turns[-1].text for text in ("small talk", "hello", "again"))


@pytest.mark.parametrize("may_continue", [False, True])
async def test_a_retried_message_joins_no_running_turn(home, model, may_continue):
    async def look(seen):
        database = desk.gateway.services.database
        await set_aside.ask_for_retry(database, [e.id for e in await set_aside.entries(database)])
        await desk.gateway.frontend.chores.poll()
        return "Fine." if may_continue else call("list_files")

    model.otherwise = poisoned(Fail(400))
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("poison")
        model.script = [look]
        await desk.ask("a good question", may_continue=may_continue)
        _, answer, told = desk.sent
        assert answer == "Fine." and "“poison”" in told and originals(home, "poison") == 1


async def test_tools_that_ran_in_a_withdrawn_turn_are_named_and_not_run_again(home, model):
    model.script = [call("write_file", path="a", content="poison")]
    model.otherwise = lambda seen: Fail(400) if "poison" in repr(seen.body) else "Fine."
    async with open_desk(configure(home, model)) as desk:
        assert "write_file" in await desk.ask("write")
        (home.workspace(1) / "a").unlink()
        await desk.ask("more poison")
        assert await desk.ask("next") == "Fine."
    assert "These tools ran: write_file." in model.turns[-1].text
    assert not (home.workspace(1) / "a").exists()


async def test_overheard_talk_that_the_model_refuses_costs_no_question(home, model):
    model.otherwise = poisoned(Fail(400))
    async with open_desk(configure(home, model)) as desk:
        await desk.post("overheard poison", **OVERHEARD)
        assert await desk.ask("a good question") == "Fine." and await aside(desk) == []
    assert "talk that was not to me" in desk.sent[0]


async def test_a_task_that_meets_an_outage_is_kept_and_can_be_retried(home, model):
    model.otherwise = Fail(503)
    async with open_desk(configure(home, model, "anthropic")) as desk:
        told = await desk.ask("Do the report", scheduled="task")
        assert "The task “Do the report”" in told and "503" in told
        await retry_all(desk)
        model.otherwise = "Done."
        await desk.ask("hello")
        assert "Do the report" in model.turns[-1].text
        assert await retry_all(desk) == ["Done."] and await aside(desk) == []
    assert model.turns[-1].text.count("Do the report") == originals(home, "Do the report") == 1
    assert model.refused == []


async def test_a_reminder_that_is_set_aside_is_quoted(home, model, monkeypatch):
    monkeypatch.setattr(rows, "add", failing_on("pills", ValueError(), rows.add))
    async with open_desk(configure(home, model)) as desk:
        told = await desk.ask("Take the pills", scheduled="reminder")
    assert "The reminder “Take the pills” is due" in told


async def test_later_talk_that_cannot_be_stored_is_not_charged_to_the_running_turn(
    home, model, monkeypatch
):
    async def look(seen):
        await desk.post("overheard poison", **OVERHEARD)
        return call("list_files")

    monkeypatch.setattr(rows, "add", failing_on("poison", ValueError(), rows.add))
    model.script = [look, call("session_search", query="x"), "Done."]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("a good question")
        assert desk.sent == ["Done."] and len(await aside(desk)) == 1


# Downloads


@pytest.fixture
def outage(monkeypatch):
    """Downloads fail until `outage` has been emptied, and so does the probe."""
    failures = [TryLater("502")] * 100

    async def download(self, attachment):
        if failures:
            raise failures.pop()
        return b"The code is 4471."

    async def typing(self, chat_id):
        if failures:
            raise failures[0]

    monkeypatch.setattr(Desk, "download", download)
    monkeypatch.setattr(Desk, "typing", typing)
    return failures


async def test_a_download_waits_out_an_outage(home, model, outage):
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("see", attachments=FILE)
    assert len(desk.sent) == 1 and "4471" in model.turns[0].last.text


async def test_stop_ends_the_wait_for_a_download(home, model, outage):
    outage *= 10_000
    async with open_desk(configure(home, model)) as desk:
        await desk.post("see", attachments=FILE)
        await until(lambda: len(desk.clock.slept) > 40)
        assert await desk.ask("/stop") == "Stopped."
        assert await desk.ask("next") == "re: next" and outage


async def test_a_file_that_alone_keeps_failing_is_left_out(home, model, monkeypatch):
    monkeypatch.setattr(Desk, "download", failing_on("a.txt", TryLater("timed out"), None))
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("see", attachments=FILE)
    assert "The download failed" in desk.sent[0] and len(desk.sent) == 2


# Before the turn


async def test_parts_that_cannot_be_joined_are_answered_apart(home, model, monkeypatch):
    monkeypatch.setattr("gateway.conversation.multipart.Multipart._parts_of", None)
    async with open_desk(configure(home, model)) as desk:
        assert await desk.ask("one", album="x") == "re: one"
        assert await desk.ask("two", album="x") == "re: two"


async def test_overheard_talk_that_is_cut_short_every_time_is_set_aside_alone(
    home, model, monkeypatch
):
    config, begun, real = configure(home, model), [], StoredTranscript.take_in

    async def take_in(self, arrivals):
        if "poison" in repr(arrivals):
            begun.append(1)
            await asyncio.Event().wait()
        await real(self, arrivals)

    monkeypatch.setattr(StoredTranscript, "take_in", take_in)
    for attempt in range(1, 9):
        async with open_desk(config) as desk:
            if attempt == 1:
                await desk.post("poison", **OVERHEARD)
                await desk.post("small talk", **OVERHEARD)
            await until(lambda attempt=attempt: len(begun) == attempt)
    async with open_desk(config) as desk:
        await desk.ask("next")
        [(_, reason)] = await aside(desk)
    assert "restarted several times" in reason and desk.sent == ["re: next"]
    assert "small talk" in model.turns[0].text


async def test_the_notice_of_an_outage_says_how_to_ask_again(home, model):
    usual, model.otherwise = model.otherwise, Fail(503)
    async with open_desk(configure(home, model)) as desk:
        for text in ("hello", "/retry"):
            assert (await desk.ask(text)).endswith("is kept, and /retry asks again.")
        model.otherwise = usual
        assert await desk.ask("/retry") == "re: hello"
