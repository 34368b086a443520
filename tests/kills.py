"""The death of the process between two writes, without a process to kill."""

import asyncio

from gateway.store.db.database import Database


class Fuse:
    """Lets some writes through. After those it is as if the process had died."""

    def __init__(self, monkeypatch):
        self.left = None
        self.has_blown = False
        write = Database.write

        async def fused(database, transaction):
            if self.left == 0:
                self.has_blown = True
                raise asyncio.CancelledError
            if self.left:
                self.left -= 1
            return await write(database, transaction)

        monkeypatch.setattr(Database, "write", fused)
