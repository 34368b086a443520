"""Files on their way out fill neither the disk nor the memory."""

import shutil
from types import SimpleNamespace

from gateway.envelopes import Chat, Post
from gateway.store import outbox
from tests.fakes.models import Say, call
from tests.fakes.server import until
from tests.support import Desk, configure, open_desk, query


def write_files(home, *names):
    home.workspace(1).mkdir(parents=True)
    for name in names:
        (home.workspace(1) / name).write_bytes(name.encode() * 1_000)


async def test_a_file_that_the_disk_has_no_room_for_is_refused(home, model, monkeypatch):
    write_files(home, "a")
    disk = SimpleNamespace(total=10**10, free=10**8 + 1_999)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: disk)
    model.script = [call("send_file", path="a"), lambda seen: seen.last.text]
    async with open_desk(configure(home, model)) as desk:
        assert "too full to send a" in await desk.ask("send it")
        disk.free = 10**8
        assert "too full for this export" in await desk.ask("/export")
    assert not any(part.data for part in desk.parts)


async def test_a_chats_files_enter_the_outbox_one_at_a_time(home, model, monkeypatch):
    write_files(home, *"abc")
    events, send, has_file = [], Desk.send, outbox.has_file

    async def send_once_awaited(self, chat_id, part):
        if part.text in ("a", "b"):
            await until(lambda: events[-1:] == ["waits"])
            events.append(query(home, "SELECT count(data) FROM outbox")[0][0])
        await send(self, chat_id, part)

    async def note_wait(*arguments):
        if found := await has_file(*arguments):
            events.append("waits")
        return found

    monkeypatch.setattr(Desk, "send", send_once_awaited)
    monkeypatch.setattr(outbox, "has_file", note_wait)
    model.script = [Say(calls=[("send_file", {"path": name}) for name in "abc"]), "There."]
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("send them")
    assert [part.data for part in desk.parts] == [b"a" * 1_000, b"b" * 1_000, b"c" * 1_000, None]
    assert [each for each in events if each != "waits"] == [1, 1]


async def test_reading_the_outbox_loads_no_file(either_database, database):
    chat = Chat("console", "a")
    await outbox.post(database, chat, [Post("a.txt", data=b"bytes"), Post("text")])
    file, text = await outbox.unsent(database, chat)
    assert (file.has_file, file.post.data, text.has_file) == (True, None, False)
    assert await outbox.file_of(database, file) == b"bytes"
