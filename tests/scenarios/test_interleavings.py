"""A few seeds of the model-based test in tests/interleaving. The benchmark runs many more."""

import pytest

from gateway.commands.table import COMMANDS
from tests.interleaving.plan import Setup, plan
from tests.interleaving.run import ROUNDS, Run

pytestmark = pytest.mark.timeout(600)

ON_SQLITE = range(4)
ON_POSTGRES = range(4, 8)


@pytest.mark.parametrize("seed", ON_SQLITE)
async def test_one_process_answers_each_message_once_and_in_order(home, seed):
    await Run(seed, home).play()


@pytest.mark.postgres
@pytest.mark.parametrize("seed", ON_POSTGRES)
async def test_workers_answer_each_message_once_and_in_order(home, postgres, seed):
    await Run(seed, home, postgres.new_database()).play()


@pytest.mark.parametrize(("seeds", "postgres"), [(ON_SQLITE, False), (ON_POSTGRES, True)])
def test_the_seeds_cover_both_modes_both_engines_and_every_command(seeds, postgres):
    setups = {seed: Setup.of(seed, postgres) for seed in seeds}
    assert len({(setup.in_place, setup.engine) for setup in setups.values()}) == 4
    for seed, setup in setups.items():
        steps = plan(seed, setup, ROUNDS)
        assert steps == plan(seed, setup, ROUNDS)
        assert {step.detail for step in steps if step.kind == "command"} == set(COMMANDS)
        assert {"kill", "trap", "link", "erase"} <= {step.kind for step in steps}
