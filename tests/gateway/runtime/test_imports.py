import sys

from tests.support import execute

PROGRAM = """
import sys
import gateway.run, gateway.platforms.telegram.adapter
from gateway.store.db.reader import create_async_engine as ours
print("sqlalchemy.orm" in sys.modules, "cryptography" in sys.modules)

import cryptography.hazmat.primitives.hashes
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
print(AsyncSession(ours("sqlite+aiosqlite://")).bind.name, ours is create_async_engine)
"""


async def test_what_the_daemon_leaves_out_can_still_be_imported_by_a_plugin():
    ran = await execute(sys.executable, "-c", PROGRAM)
    assert ran.out == "False False\nsqlite True\n", ran.err
