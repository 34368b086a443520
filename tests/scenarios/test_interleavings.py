"""A few short runs of the model-based test in tests/interleaving. The benchmark has many more."""

import pytest

from gateway.commands.table import COMMANDS
from tests.interleaving.plan import Setup, plan
from tests.interleaving.run import Run

pytestmark = pytest.mark.timeout(600)

ON_SQLITE = range(4)
ON_POSTGRES = [8, 9]
ROUNDS = 1


async def play(*arguments):
    run = Run(*arguments, rounds=ROUNDS)
    await run.play()
    assert run.record.counts["compactions"]


@pytest.mark.parametrize("seed", ON_SQLITE)
async def test_one_process_answers_each_message_once_and_in_order(home, seed):
    await play(seed, home)


@pytest.mark.postgres
@pytest.mark.parametrize("seed", ON_POSTGRES)
async def test_workers_answer_each_message_once_and_in_order(home, postgres, seed):
    await play(seed, home, postgres.new_database())


@pytest.mark.parametrize(("seeds", "postgres"), [(ON_SQLITE, False), (ON_POSTGRES, True)])
def test_the_seeds_cover_both_modes_both_engines_and_every_kind_of_step(seeds, postgres):
    setups = {seed: Setup.of(seed, postgres) for seed in seeds}
    assert len({(setup.in_place, setup.engine) for setup in setups.values()}) == len(seeds)
    assert {setup.in_place for setup in setups.values()} == {True, False}
    assert {setup.engine for setup in setups.values()} == {"compressor", "lcm"}
    details = set()
    for seed, setup in setups.items():
        steps = plan(seed, setup, ROUNDS)
        assert steps == plan(seed, setup, ROUNDS)
        assert {step.detail for step in steps if step.kind == "command"} == set(COMMANDS)
        assert {"kill", "trap", "error", "link", "erase"} <= {step.kind for step in steps}
        details |= {step.detail for step in steps if step.kind != "command"}
    assert {"slow tool", "terminal", "approve", "reminder", "task", "gateway"} <= details
    assert "worker 0" in details or not postgres
