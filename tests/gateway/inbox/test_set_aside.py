"""No item holds up its queue. What is given up on can be listed, retried and dropped."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import insert, update

from agent.providers.reply_limits import SizeLimit
from gateway.envelopes import Attachment, Chat, Incoming, Post
from gateway.platforms.base import Part, TryLater, Undeliverable
from gateway.runtime.retries import GaveUp
from gateway.store import inbox, outbox, reminders, rows, set_aside, waits
from gateway.store.db import schema
from gateway.store.reminders import Reminder
from tests.fakes.discord import TOKEN as DISCORD_TOKEN
from tests.fakes.models import Fail
from tests.fakes.server import until
from tests.support import Desk, configure, open_desk, threadkeep

pytestmark = pytest.mark.usefixtures("either_database")

CHAT = Chat("console", "a")


def said(text, **fields):
    return Incoming(CHAT, text, "1", "Ada", text, 1_800_000_000, **fields)


def database_of(desk):
    return desk.gateway.services.database


async def aside(desk):
    return [(entry.queue, entry.reason) for entry in await set_aside.entries(database_of(desk))]


async def run_sql(desk, statement):
    await database_of(desk).write(lambda sql: sql.execute(statement).close())


async def retry_all(desk):
    """Return what is sent because of it."""
    database, before = database_of(desk), len(desk.sent)
    await set_aside.ask_for_retry(database, [e.id for e in await set_aside.entries(database)])
    await desk.gateway.frontend.chores.poll()
    await desk.host.idle()
    return desk.sent[before:]


def failing_on(word, error, real):
    """`real`, except that it raises if its arguments mention the word."""

    def call(*arguments, **options):
        if word in repr(arguments[1:]):
            raise error
        return real(*arguments, **options)

    return call


# The inbox


async def test_a_message_that_meets_a_bug_once_is_answered_once(home, model, monkeypatch):
    bugs = [KeyError()]

    async def hygiene(agent):
        if bugs:
            raise bugs.pop()

    monkeypatch.setattr("gateway.conversation.turn.run_hygiene", hygiene)
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("hello there")
    assert desk.sent == ["re: hello there"] and model.turns[0].text.count("hello there") == 1


async def test_a_message_that_can_never_be_stored_is_set_aside_and_can_be_retried(
    home, model, monkeypatch
):
    async with open_desk(configure(home, model)) as desk:
        with monkeypatch.context() as patch:
            patch.setattr(rows, "add", failing_on("poison", ValueError(), rows.add))
            await desk.post("poison")
            await desk.post("overheard poison", addressed=False, sender="2")
            await desk.post("overheard talk", addressed=False, sender="2")
            await desk.ask("next")
        assert "set it aside" in desk.sent[0] and desk.sent[1:] == ["re: next"]
        assert "overheard talk" in model.turns[0].text and "poison" not in model.turns[0].text
        assert await aside(desk) == [("inbox", "an internal error (ValueError)")] * 2
        assert len(await retry_all(desk)) == 1 and await aside(desk) == []
    assert "poison" in model.turns[-1].text


async def test_attachments_that_keep_failing_are_left_out(home, model, monkeypatch):
    monkeypatch.setattr("gateway.media.reader.AttachmentReader.read", None)
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("see this", attachments=(Attachment("file", "a.txt"),))
        assert await aside(desk) == []
    assert "I answer without it" in desk.sent[0] and len(desk.sent) == 2
    assert "a.txt" in model.turns[0].last.text


async def test_a_command_that_is_cut_short_every_time_is_set_aside(home, model, monkeypatch):
    config, begun = configure(home, model), []

    async def hang(*_):
        begun.append(1)
        await asyncio.Event().wait()

    monkeypatch.setattr("gateway.commands.runner.CommandRunner.run", hang)
    for attempt in range(1, 8):
        async with open_desk(config) as desk:
            if attempt == 1:
                await desk.post("/status")
            await until(lambda attempt=attempt: len(begun) == attempt)
    async with open_desk(config) as desk:
        await desk.ask("next")
    assert "restarted several times" in desk.sent[0] and desk.sent[1:] == ["re: next"]


@pytest.mark.parametrize("command", ["/undo", "/erase"])
async def test_a_command_is_not_retried_on_a_chat_that_has_moved_on(
    home, model, monkeypatch, command
):
    async with open_desk(configure(home, model)) as desk:
        with monkeypatch.context() as patch:
            patch.setattr("gateway.commands.runner.CommandRunner.run", None)
            await desk.ask(command)
        await desk.ask("a week later")
        if command == "/undo":
            refused = await threadkeep("queue", "retry", "--all")
            assert refused.code and "1 is not retried: it is a command" in refused.err
        assert await retry_all(desk) == []
        [(_, reason)] = await aside(desk)
        assert "send it again" in reason


async def test_a_message_is_retried_only_while_its_sender_is_allowed(
    telegram, running, monkeypatch
):
    async def retry(gateway):
        await set_aside.ask_for_retry(gateway.services.database, [1])
        await gateway.frontend.chores.poll()
        await gateway.intake.idle()
        return [entry.reason for entry in await set_aside.entries(gateway.services.database)]

    async with running() as gateway:
        with monkeypatch.context() as patch:
            patch.setattr(rows, "add", failing_on("poison", ValueError(), rows.add))
            await telegram.ask("poison")
            await gateway.intake.idle()
    async with running(access={"telegram": {"allowed_users": []}}) as gateway:
        assert await retry(gateway) == ["its sender is no longer allowed"]
    assert len(telegram.sent) == 1
    async with running() as gateway:
        assert await retry(gateway) == []
        await until(lambda: telegram.sent[-1]["text"] == "re: poison")


async def test_rows_that_cannot_be_read_block_neither_inbox_nor_outbox(home, model):
    async with open_desk(configure(home, model)) as desk:
        await inbox.accept(database_of(desk), said("lost"))
        await run_sql(desk, update(schema.inbox).values(message={"chat": 5}))
        row = {"platform": "console", "chat_id": "a", "key": "k", "post": ["no post"]}
        await run_sql(desk, insert(schema.outbox).values(row))
        await desk.ask("next")
        assert "re: next" in desk.sent and len(desk.sent) == 3
        assert await retry_all(desk) == []
        assert sorted(await aside(desk)) == [
            (queue, "its stored form cannot be read") for queue in ("inbox", "outbox")
        ]


# The outbox


async def test_a_reply_that_cannot_be_formatted_goes_plain(home, model, monkeypatch):
    def split(self, text, markdown):
        if markdown:
            raise RecursionError
        return [Part(text)]

    monkeypatch.setattr(Desk, "split", split)
    async with open_desk(configure(home, model)) as desk:
        assert await desk.ask("hi") == "re: hi"
        assert await aside(desk) == []


@pytest.mark.parametrize("error", [Undeliverable("too large"), TryLater("timed out"), KeyError()])
async def test_a_part_that_never_goes_is_set_aside_and_the_others_go(
    home, model, monkeypatch, error
):
    model.script = ["one|poison|three"]
    monkeypatch.setattr(Desk, "split", lambda _, text, markdown: list(map(Part, text.split("|"))))
    async with open_desk(configure(home, model)) as desk:
        with monkeypatch.context() as patch:
            patch.setattr(Desk, "send", failing_on("poison", error, Desk.send))
            await desk.ask("hi")
            await desk.ask("next")
        *parts, notice, answer = (text for text in desk.sent if "still trying" not in text)
        assert (parts, answer) == (["one", "three"], "re: next")
        assert "Part 2 of 3 of a reply could not be sent" in notice
        assert await retry_all(desk) == ["poison"] and await aside(desk) == []


async def test_a_chat_that_takes_nothing_gets_no_chain_of_apologies(home, model, monkeypatch):
    monkeypatch.setattr(Desk, "send", failing_on("Part", Undeliverable("blocked"), Desk.send))
    async with open_desk(configure(home, model)) as desk:
        await desk.post("hi")
        await desk.host.idle()
        assert await aside(desk) == [("outbox", "blocked")]
        assert await outbox.unsent(database_of(desk), CHAT) == []


async def test_restarts_during_an_outage_use_up_no_attempts(home, model, monkeypatch, clock):
    config, long = configure(home, model), "word " * 2_000
    with monkeypatch.context() as patch:
        patch.setattr(Desk, "send", failing_on("Part", TryLater("down"), Desk.send))
        for restart in range(9):
            clock.slept.clear()
            async with open_desk(config, clock) as desk:
                if restart == 0:
                    await desk.gateway.services.delivery.post(CHAT, Post(long, markdown=True))
                await until(lambda: len(clock.slept) > 40)
    async with open_desk(config) as desk:
        await desk.host.idle()
    assert desk.sent == [long]


async def test_a_reply_whose_formatting_is_cut_short_every_time_goes_plain(
    home, model, monkeypatch
):
    config, long = configure(home, model), "word " * 2_000
    hanging, over = [], threading.Event()

    def split(self, text, markdown):
        if markdown:
            hanging.append(over)
            over.wait(30)
        return [Part(text)]

    monkeypatch.setattr(Desk, "split", split)
    for attempt in range(1, 6):
        async with open_desk(config) as desk:
            if attempt == 1:
                await desk.gateway.services.delivery.post(CHAT, Post(long, markdown=True))
            await until(lambda attempt=attempt: len(hanging) == attempt)
        over.set()
        over = threading.Event()
    async with open_desk(config) as desk:
        await desk.host.idle()
    assert desk.sent == [long] and len(hanging) == 5


async def test_a_long_outbox_goes_whole_and_in_order(home, model):
    texts = list(map(str, range(10)))
    async with open_desk(configure(home, model)) as desk:
        await outbox.post(database_of(desk), CHAT, list(map(Post, texts)))
        desk.gateway.services.delivery.wake(CHAT)
        await desk.host.idle()
    assert desk.sent == texts


# Reminders


@pytest.mark.parametrize("damage", [{"zone": "Gone/City"}, {"cron": "?"}, {"message": []}])
async def test_a_reminder_that_cannot_fire_holds_up_no_other(home, model, clock, damage):
    async with open_desk(configure(home, model), clock) as desk:
        await desk.ask("hi")
        for text in ("Bad", *map(str, range(60))):
            due = Reminder(said(text, scheduled="reminder"), clock.time + 10, "UTC", "0 9 * * *")
            await reminders.add(database_of(desk), 1, due)
        await run_sql(desk, update(schema.reminders).filter_by(id=1).values(damage))
        clock.time += 20
        await desk.gateway.frontend.chores.poll()
        await desk.host.idle()
        assert [queue for queue, _ in await aside(desk)] == ["reminders"]
    [notice] = [text for text in desk.sent if "is due, but has failed" in text]
    assert ("“Bad”" in notice) == ("message" not in damage)
    assert [text for text in desk.sent if text.isdigit()] == list(map(str, range(60)))


# Facts


def reading(*, refuses, failure=None):
    def answer(seen):
        if refuses(seen.text):
            return failure or Fail(400)
        return "## New Facts" + "\n- Ada has a cat." * ("cat" in seen.last.text)

    return answer


@pytest.mark.parametrize(
    "failure", [Fail(400), Fail(500), "on and on " * 200], ids=["400", "500", "runaway"]
)
async def test_a_batch_that_cannot_be_read_for_facts_is_skipped_and_can_be_retried(
    home, model, monkeypatch, failure
):
    monkeypatch.setattr(SizeLimit.__init__, "__defaults__", (1_000, "characters"))
    model.otherwise = "Noted."
    model.facts = reading(refuses=lambda text: "poison" in text, failure=failure)
    async with open_desk(configure(home, model)) as desk:
        for text in ("poison", "/new", "I have a cat", "/new"):
            await desk.ask(text)
        assert "Ada has a cat." in await desk.ask("/memory")
        assert [queue for queue, _ in await aside(desk)] == ["facts"]
        model.facts = reading(refuses=lambda text: False)
        await retry_all(desk)
        await desk.ask("/new")
    assert "poison" in [seen for seen in model.requests if seen.is_for_facts][-1].text


async def test_a_batch_that_is_too_much_for_the_model_is_read_in_pieces(home, model):
    model.otherwise = "Noted."
    model.facts = reading(refuses=lambda text: "first" in text and "my cat" in text)
    async with open_desk(configure(home, model)) as desk:
        for text in ("first", "my cat", "/new"):
            await desk.ask(text)
        assert "Ada has a cat." in await desk.ask("/memory")
        assert await aside(desk) == []


@pytest.mark.parametrize("status", [400, 503])
async def test_a_model_that_reads_nothing_is_an_outage_and_loses_no_fact(home, model, status):
    model.facts = Fail(status)
    async with open_desk(configure(home, model)) as desk:
        for text in ("I have a cat", "/new"):
            await desk.ask(text)
        model.facts = reading(refuses=lambda text: False)
        await desk.ask("/new")
        assert "Ada has a cat." in await desk.ask("/memory")
        assert await aside(desk) == []


@pytest.mark.parametrize(
    ("failure", "times"),
    [(Fail(500), 1), (Fail(402), 99), (Fail(429, {"error": "Try again in 90s."}), 99)],
    ids=["an outage that ends", "little credit", "a named wait"],
)
async def test_a_probe_that_slips_through_an_outage_sets_nothing_aside(home, model, failure, times):
    failures = iter(range(times, 0, -1))
    model.otherwise = "Noted."
    model.facts = reading(
        refuses=lambda text: "have a cat" in text and next(failures, 0), failure=failure
    )
    async with open_desk(configure(home, model)) as desk:
        for text in ("I have a cat", "/new"):
            await desk.ask(text)
        assert await aside(desk) == []
        model.facts = reading(refuses=lambda text: False)
        await desk.ask("/new")
        assert "Ada has a cat." in await desk.ask("/memory")


# The list


async def test_one_chat_can_push_out_only_its_own_items(home, model, monkeypatch):
    monkeypatch.setattr(set_aside, "MAX_FOR_A_CHAT", 2)

    def fill(sql):
        for number, chat in enumerate("baaaa"):
            item = set_aside.Item("outbox", Chat("console", chat), {})
            set_aside.add(sql, item, GaveUp(f"{chat}{number}", 1))

    async with open_desk(configure(home, model)) as desk:
        await database_of(desk).write(fill)
        assert [reason for _, reason in await aside(desk)] == ["b0", "a3", "a4"]


@asynccontextmanager
async def as_a_daemon(home):
    """Hold the lock that `threadkeep run` holds."""
    if url := home.load().settings.database.url:
        from gateway.cluster import leader, signals

        async with signals.open_listener(url, 30) as listener:
            assert await leader._try_to_lock(listener)
            yield
    else:
        with home.lock_for("run"):
            yield


async def test_what_waits_for_a_removed_platform_can_be_dropped(home, database):
    for chat in (Chat("discord", "1"), CHAT):
        await outbox.post(database, chat, [Post("reply")])
    message = Incoming(Chat("discord", "1"), "key", "1", "Ada", "hello", 0)
    item = await inbox.accept(database, message)
    await reminders.add(database, item.conversation_id, Reminder(message, 0, "UTC"))
    assert "queue drop --platform discord" in (await threadkeep("queue")).out
    drop = ("queue", "drop", "--platform", "discord")
    assert "still served" in (await threadkeep(*drop, DISCORD_BOT_TOKEN=DISCORD_TOKEN)).err
    async with as_a_daemon(home):
        assert "Stop it" in (await threadkeep(*drop, given="y\n")).err
    unconfirmed = await threadkeep(*drop, given="\n")
    assert unconfirmed.code and "1 message, 1 reply and 1 reminder" in unconfirmed.out
    assert "Dropped 3 items" in (await threadkeep(*drop, given="y\n")).out
    assert {wait.chat.platform for wait in await waits.in_queues(database, 1e10)} == {"console"}


async def test_the_command_line_lists_retries_and_drops(home, model, monkeypatch):
    async with open_desk(configure(home, model)) as desk:
        with monkeypatch.context() as patch:
            patch.setattr(Desk, "send", failing_on("re: ", Undeliverable("too large"), Desk.send))
            await desk.ask("my diagnosis")
            await desk.ask("two")
        listed = (await threadkeep("queue")).out
        assert listed.count("outbox     console:a  too large (1 attempt)") == 2
        assert "diagnosis" not in listed
        assert "Nothing is set aside as 7" in (await threadkeep("queue", "drop", "2", "7")).err
        assert "Dropped 1 item" in (await threadkeep("queue", "drop", "2")).out
        assert "1 item will be retried" in (await threadkeep("queue", "retry", "--all")).out
        await desk.gateway.frontend.chores.poll()
        await until(lambda: desk.sent[-1] == "re: my diagnosis")
        assert await aside(desk) == []
