"""Play one seed again: `python -m tests.interleaving SEED [--rounds N] [--postgres]`."""

import argparse
import asyncio
import sys
from contextlib import nullcontext

from tests.benchmarks.common import scratch_home
from tests.interleaving.run import ROUNDS, Failure, Run
from tests.postgres import postgres_server


async def play(seed, database_url, rounds):
    async with scratch_home() as home:
        run = Run(seed, home, database_url, rounds)
        await run.play()
    print(f"Seed {seed}, {run.setup}: {len(run.taken)} steps, {dict(run.record.counts)}")


parser = argparse.ArgumentParser(prog="python -m tests.interleaving")
parser.add_argument("seed", type=int)
parser.add_argument("--postgres", action="store_true", help="on PostgreSQL, with workers")
parser.add_argument("--rounds", type=int, default=ROUNDS)
given = parser.parse_args()
with postgres_server() if given.postgres else nullcontext() as server:
    try:
        asyncio.run(play(given.seed, server and server.new_database(), given.rounds))
    except Failure as failure:
        sys.exit(str(failure))
