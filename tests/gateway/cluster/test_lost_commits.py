"""The connection to PostgreSQL is lost during a commit."""

import asyncio
from contextlib import closing, suppress

import pytest
from yarl import URL

from gateway.envelopes import Chat, Incoming, Post
from gateway.store import jobs
from gateway.store.db.database import open_database
from tests.support import query

pytestmark = pytest.mark.postgres


class Relay:
    """A loopback relay to our server. It cuts one connection, at the words that it is given."""

    def __init__(self, port):
        self.cut_at = None
        self._port = port

    async def serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._copy(from_client, to_server), self._copy(from_server, to_client))

    async def _copy(self, reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65_536):
                if self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    return
                writer.write(data)


@pytest.mark.parametrize(
    "cut_at",
    [b"procrastinate_defer_jobs", b"Q\0\0\0\x0bCOMMIT", b"C\0\0\0\x0bCOMMIT"],
    ids=["inside the library", "before the commit", "before its answer"],
)
async def test_a_write_takes_effect_once_and_returns_what_it_did(home, cut_at):
    url = URL(home.load().database)
    relay = Relay(url.port)
    with closing(await asyncio.start_server(relay.serve, "127.0.0.1", 0)) as server:
        port = server.sockets[0].getsockname()[1]
        async with open_database(str(url.with_port(port))) as database:
            relay.cut_at = cut_at
            message = Incoming(Chat("console", "a"), "key", "", "", "hello", 0)
            assert await jobs.accept(database, message, [Post("noted")], interrupts=False)
    assert relay.cut_at is None
    for table in ("inbox", "outbox", "procrastinate_jobs", "receipts"):
        assert query(home, f"SELECT count(*) FROM {table}") == [(1,)]
