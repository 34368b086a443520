"""Many seeds of the model-based test in tests/interleaving, on SQLite and on PostgreSQL."""

import sys
from collections import Counter

from tests.benchmarks.common import Figure, scratch_home
from tests.interleaving.run import Failure, Run
from tests.postgres import postgres_server

ON_SQLITE = range(100, 116)
ON_POSTGRES = range(200, 206)


async def play_all(where, seeds, new_database=lambda: None):
    """Play the seeds. Each failure's full report goes to standard error."""
    steps = Counter()
    events = Counter()
    failed = []
    for seed in seeds:
        async with scratch_home() as home:
            played = Run(seed, home, new_database())
            try:
                await played.play()
            except Failure as failure:
                print(failure, file=sys.stderr)
                failed.append(seed)
            steps.update(step.kind for step in played.taken)
            events.update(played.record.counts)
    failures = f"{len(failed)} of {len(seeds)} seeds {failed or ''}".rstrip()
    return [
        Figure(f"Steps {where}", f"{steps.total():,}: {listed(steps)}"),
        Figure(f"Events {where}", listed(events)),
        Figure(f"Failures {where}", failures, "none", not failed),
    ]


def listed(counts):
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())


async def run(data):
    figures = await play_all("on SQLite", ON_SQLITE)
    with postgres_server() as server:
        return figures + await play_all("with workers", ON_POSTGRES, server.new_database)
