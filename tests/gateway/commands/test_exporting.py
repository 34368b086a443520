"""/export sends a history of any length, whole and in order."""

import gzip
import json

import pytest

from gateway.envelopes import Chat
from gateway.store.db import batches
from tests.benchmarks.big_home import add_history
from tests.kills import Fuse
from tests.support import Desk, configure, open_desk, query, threadkeep

pytestmark = pytest.mark.usefixtures("either_database")

COUNT = 200
TICKETS = [f"ticket{n}" for n in range(COUNT)]


@pytest.fixture
async def config(home, model, monkeypatch):
    monkeypatch.setattr(batches, "MAX_ROWS", 10)
    monkeypatch.setattr("gateway.delivery.sender._OUTBOX_POLL_SECONDS", 0.001)
    config = configure(home, model)
    await add_history(config.database, Chat("console", "a"), COUNT)
    await add_history(config.database, Chat("console", "b"), 5)
    return config


def tickets_in(data):
    return [json.loads(line)["content"].split()[-1] for line in data.splitlines()]


def unpack(parts):
    return b"".join(gzip.decompress(p.data) if p.text.endswith(".gz") else p.data for p in parts)


@pytest.mark.parametrize(
    ("limit", "names"),
    [
        (100_000, ["conversation.jsonl"]),
        (30_000, ["conversation.jsonl.gz"]),
        (12_000, ["conversation-1.jsonl.gz", "conversation-2-last.jsonl.gz"]),
    ],
)
async def test_it_is_plain_or_packed_or_in_parts_as_the_upload_limit_needs(
    config, monkeypatch, limit, names
):
    monkeypatch.setattr(Desk, "largest_upload", limit)
    async with open_desk(config) as desk:
        await desk.ask("/export json")
    assert desk.sent == names and max(len(part.data) for part in desk.parts) <= limit
    assert tickets_in(unpack(desk.parts)) == TICKETS


async def test_after_a_kill_it_goes_on_with_the_next_part(home, config, monkeypatch):
    monkeypatch.setattr(Desk, "largest_upload", 6_000)
    fuse = Fuse(monkeypatch)
    send = Desk.send

    async def die_after_the_second(desk, chat_id, part):
        assert query(home, "SELECT count(*) FROM outbox") == [(1,)]
        await send(desk, chat_id, part)
        if part.text.startswith("conversation-2."):
            fuse.left = 1  # It is noted as sent.

    monkeypatch.setattr(Desk, "send", die_after_the_second)
    async with open_desk(config) as first:
        await first.ask("/export json")
    assert fuse.has_blown and len(first.parts) == 2
    fuse.left = None
    async with open_desk(config) as second:
        await second.gateway.settle()
    assert second.sent[0] == "conversation-3.jsonl.gz"
    assert tickets_in(unpack(first.parts + second.parts)) == TICKETS


async def test_what_cannot_fit_in_any_file_names_the_cure(config, monkeypatch):
    monkeypatch.setattr(Desk, "largest_upload", 100)
    async with open_desk(config) as desk:
        assert "threadkeep sessions export" in await desk.ask("/export")


async def test_the_command_line_writes_every_batch(home, config, tmp_path):
    await add_history(config.database, Chat("console", "c"), 600)
    [(session,)] = query(home, "SELECT session_id FROM conversations WHERE id = 3")
    file = tmp_path / "out.jsonl"
    await threadkeep("sessions", "export", session, "--format", "json", "-o", file)
    assert tickets_in(file.read_bytes()) == [f"ticket{n}" for n in range(600)]
