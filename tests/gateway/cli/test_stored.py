"""The commands that work on the database."""

import sys

from tests.support import execute

INTERRUPTED_TWICE = """
import signal
from gateway.cli.stored import with_database

async def action(config, database):
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
try:
    with_database(action, create=True)
except KeyboardInterrupt:
    print("interrupted")
"""


async def test_a_second_ctrl_c_prints_no_traceback(home):
    ended = await execute(sys.executable, "-c", INTERRUPTED_TWICE)
    assert (ended.out, ended.err) == ("interrupted\n", "")
