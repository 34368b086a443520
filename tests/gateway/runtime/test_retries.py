"""The policy that every queue follows."""

import pytest

from agent.providers.errors import classify
from gateway.runtime.rate_limit import RateLimit
from gateway.runtime.retries import MAX_CRASHES, GaveUp, Outage, Refusal, attempt, describe


def form(name, tried, *failures):
    """A form that fails in these ways, and then returns its name."""
    left = list(failures)

    async def work():
        tried.append(name)
        if left:
            raise left.pop(0)
        return name

    return work


def probe_that(works, tried):
    async def probe():
        tried.append("probe")
        return works

    return probe


async def test_an_outage_of_any_length_uses_up_no_form(clock):
    tried = []
    forms = [form("full", tried, *[Outage("down")] * 2_000), form("plain", tried)]
    assert await attempt("it", forms, clock, probe=probe_that(False, tried)) == "full"
    assert "plain" not in tried and max(clock.slept) == 8


async def test_a_named_wait_is_kept_and_never_counts_against_the_item(clock):
    tried = []
    forms = [form("full", tried, *[Outage("slow down", 30)] * 100)]
    assert await attempt("it", forms, clock, probe=probe_that(True, tried)) == "full"
    assert set(clock.slept) == {30} and "probe" not in tried


async def test_a_refused_form_is_tried_once_and_a_faulty_one_twice(clock):
    tried = []
    bug = KeyError("my diagnosis")
    forms = [form("full", tried, Refusal("no")), form("plain", tried, bug, bug)]
    with pytest.raises(GaveUp) as raised:
        await attempt("it", forms, clock)
    assert tried == ["full", "plain", "plain"] and raised.value.attempts == 3
    assert str(raised.value) == "an internal error (KeyError)"


async def test_an_item_that_fails_alone_is_in_no_outage(clock):
    tried = []
    forms = [form(name, tried, *[Outage("timed out")] * 1_000) for name in ("full", "plain")]
    with pytest.raises(GaveUp, match="timed out"):
        await attempt("it", forms, clock, probe=probe_that(True, tried))
    assert tried.count("probe") == 3 and len(tried) < 30


async def test_an_outage_that_ends_just_before_the_probe_costs_nothing(clock):
    tried = []
    forms = [form("full", tried, *[Outage("down")] * 16)]
    assert await attempt("it", forms, clock, probe=probe_that(True, tried)) == "full"
    assert tried[-2:] == ["probe", "full"]


async def test_an_outage_that_lets_one_probe_through_refuses_nothing(clock):
    async def work():
        if not next(is_up):
            raise Outage("down")
        return "done"

    async def probe():
        return next(is_up)

    for end in range(18, 60):
        is_up = (call == 17 or call >= end for call in range(1, 100))
        assert await attempt("it", [work], clock, probe=probe) == "done"


async def test_crashes_lead_to_the_simplest_form_and_then_to_none(clock):
    forms = [form("full", []), form("plain", [])]
    assert await attempt("it", forms, clock, crashes=4) == "full"
    assert await attempt("it", forms, clock, crashes=5) == "plain"
    with pytest.raises(GaveUp, match="restarted"):
        await attempt("it", forms, clock, crashes=MAX_CRASHES)


def test_of_a_models_error_only_the_kind_and_status_are_given():
    error = classify("OpenAI", 400, {"error": {"message": "Invalid input: 'my diagnosis'"}})
    reason = "a call to the model failed (refused, status 400)"
    assert describe(error) == describe(Refusal(error)) == reason


def test_setting_the_clock_back_locks_nobody_out(clock):
    limit = RateLimit(2, 60, clock)
    assert [limit.allows("ada") for _ in range(3)] == [True, True, False]
    clock.offset = -7_200
    clock.time += 60
    assert limit.allows("ada")
