"""Reminders and schedules."""

from datetime import datetime

import pytest

from tests.fakes.models import call
from tests.support import configure, open_desk

pytestmark = pytest.mark.usefixtures("either_database")


def at(text):
    return datetime.fromisoformat(text + "Z").timestamp()


async def fired(desk, time):
    before, desk.clock.time = len(desk.sent), at(time)
    await desk.gateway.frontend.reminders.fire_due()
    await desk.host.idle()
    return desk.sent[before:]


async def set_one(desk, model, **arguments):
    desk.clock.time = at("2027-03-26 12:00")
    await desk.ask("/timezone Berlin")
    model.script = [call("remind", **{"text": "Tea"} | arguments)]
    await desk.ask("remind me")
    return model.turns[-1].last.text


async def test_one_fires_once_across_restarts_with_no_model_call_and_the_agent_knows(
    home, model, clock
):
    config = configure(home, model, "anthropic")
    async with open_desk(config, clock) as desk:
        assert "Fri 2027-03-26 17:00 CET" in await set_one(desk, model, at="2027-03-26 17:00")
        assert await fired(desk, "2027-03-26 15:59") == []
    for wanted in (["⏰ Tea"], []):
        async with open_desk(config, clock) as desk:
            assert await fired(desk, "2027-03-26 16:00") == wanted and len(model.requests) == 2
    async with open_desk(config, clock) as desk:
        await desk.ask("what was that?")
    assert ("assistant", "⏰ Tea") in model.turns[-1].prefix


@pytest.mark.parametrize(
    ("cron", "times"),
    [
        ("0 9 * * *", ["03-27 08:00", "03-28 07:00"]),
        ("30 2 * * *", ["03-27 01:30", "03-28 01:00", "03-29 00:30"]),
    ],
)
async def test_a_schedule_keeps_to_local_time_when_the_clocks_go_forward(home, model, cron, times):
    async with open_desk(configure(home, model)) as desk:
        await set_one(desk, model, cron=cron)
        for time in times:
            assert await fired(desk, f"2027-{time}") == ["⏰ Tea"]


async def test_an_hour_that_comes_twice_fires_once_and_so_do_missed_months(home, model):
    async with open_desk(configure(home, model)) as desk:
        await set_one(desk, model, cron="30 2 * * *")
        assert await fired(desk, "2027-10-30 12:00") == ["⏰ Tea (due Sat 2027-03-27 02:30 CET)"]
        assert [await fired(desk, f"2027-10-31 {hour}:30") for hour in ("00", "01")] == [
            ["⏰ Tea"],
            [],
        ]


async def test_a_task_is_a_turn_that_can_neither_pin_nor_breed(home, model):
    async with open_desk(configure(home, model)) as desk:
        await set_one(desk, model, text="Always check.", in_minutes=5, is_task=True)
        model.script = [
            call("pin_rule", rule="Always check."),
            call("remind", text="again", in_minutes=1, is_task=True),
            "Checked.",
        ]
        assert await fired(desk, "2027-03-26 12:05") == ["Checked."]
    assert all(seen.last.text.startswith("Error") for seen in model.turns[-2:])


async def test_they_are_listed_and_cancelled_by_their_own_chat_only(home, model):
    async with open_desk(configure(home, model)) as desk:
        await set_one(desk, model, cron="0 9 * * MON")
        assert "1. Mon 2027-03-29 09:00 CEST, repeats 0 9 * * MON: ⏰ Tea" in await desk.ask(
            "/reminders"
        )
        assert "Nothing matches" in await desk.ask("/reminders cancel 1", chat="b")
        assert "Cancelled" in await desk.ask("/reminders cancel 1")
        assert await fired(desk, "2028-01-01 00:00") == []


@pytest.mark.parametrize(
    "when",
    [
        {},
        {"at": "2020-01-01"},
        {"at": "noon"},
        {"cron": "* * * * * *"},
        {"cron": "0 0 31 2 *"},
        {"in_minutes": 1e300},
    ],
)
async def test_a_time_that_never_comes_is_an_error_for_the_model(home, model, when):
    async with open_desk(configure(home, model)) as desk:
        told = await set_one(desk, model, **when)
    assert told.startswith("Error") and "failed with" not in told
