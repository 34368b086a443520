"""Models whose server fails: its probe for the window, or every call."""

import asyncio

import pytest
from aiohttp import web

from gateway.models.registry import ModelRegistry
from tests.fakes.models import Fail, FakeModel
from tests.support import configure, open_desk, prose


@pytest.fixture(autouse=True)
def health_waits_for_its_probes(monkeypatch):
    monkeypatch.setattr("gateway.models.health._MAX_WAIT", 30)
    monkeypatch.setattr("gateway.ops.health._CHECK_TIMEOUT", 30)


class FailingProbes(FakeModel):
    """A server that answers calls, and has 503 for every other page while `is_failing`."""

    is_failing = True
    failed_probes = 0

    async def _page(self, request):
        if not self.is_failing:
            return await super()._page(request)
        self.failed_probes += 1
        return web.Response(status=503)


@pytest.fixture
async def failing(model):
    async with FailingProbes(window=32_000) as fake:
        yield fake


async def test_a_failing_probe_backs_off_and_keeps_the_model(home, failing, clock):
    models = await ModelRegistry.start(configure(home, failing), clock, print)
    first = (await models.options()).model
    probed_at = []
    for second in range(1_200):
        before = failing.failed_probes
        assert (await models.options()).model is first
        probed_at += [second] if failing.failed_probes > before else []
        clock.time += 1
    assert probed_at == [2, 6, 14, 30, 62, 126, 254, 510, 810, 1_110]


async def test_a_model_with_no_name_is_probed_by_one_chat_and_backs_off(home, failing, clock):
    config = configure(home, failing, model_settings={"default": None, "fallbacks": ["spare"]})
    models = await ModelRegistry.start(config, clock, print)
    for_one_probe = failing.failed_probes
    probed_at = []
    for second in range(60):
        before = failing.failed_probes
        await asyncio.gather(*(models.options() for _ in range(8)))
        assert failing.failed_probes - before <= for_one_probe
        probed_at += [second] if failing.failed_probes > before else []
        clock.time += 1
    assert probed_at == [0, 2, 6, 14, 29, 44, 59]
    failing.is_failing = False
    clock.time += 15
    assert (await models.options()).model.name == "fake-model"


@pytest.mark.parametrize(("window", "is_kept"), [(32_000, True), (64_000, False)])
async def test_the_model_is_replaced_only_if_its_window_turns_out_to_differ(
    home, failing, clock, window, is_kept
):
    models = await ModelRegistry.start(configure(home, failing), clock, print)
    first = (await models.options()).model
    failing.is_failing = False
    failing.window = window
    clock.time += 300
    later = (await models.options()).model
    assert (later.limits.window, later.limits.provisional) == (window, False)
    assert (later is first) == is_kept


async def test_a_failing_probe_costs_no_prepared_summary(home, failing, clock):
    async with open_desk(configure(home, failing), clock) as desk:
        for n in range(22):
            await desk.ask(prose(1_000, n))
            clock.time += 20
    assert len(failing.summaries) == len(desk.events) > 0


@pytest.mark.parametrize("status", [400, 401, 402, 404, 500, 503])
async def test_health_names_a_model_that_refuses_every_call_until_it_answers(home, model, status):
    async with open_desk(configure(home, model)) as desk:
        health = desk.gateway.frontend.health
        model.otherwise = Fail(status)
        await desk.ask("hello")
        assert "refuses every call" in (await health.problems())["model fake-model"]
        model.otherwise = "Back again."
        await desk.ask("hello")
        assert await health.problems() == {}


def quoting(status, fails):
    """A server that quotes the message of each request that it fails."""

    def answer(seen):
        error = {"error": {"message": f"Cannot parse: {seen.last.text}"}}
        return Fail(status, error) if fails(seen) else "Fine."

    return answer


@pytest.mark.parametrize(("status", "probes"), [(400, 0), (403, 1), (500, 0)])
async def test_a_model_that_fails_for_some_messages_only_is_not_named(home, model, status, probes):
    """Health sends no probe of its own if the turn's has got through."""
    model.otherwise = quoting(status, lambda seen: "diagnosis" in seen.text)
    async with open_desk(configure(home, model)) as desk:
        health = desk.gateway.frontend.health
        await desk.ask("my diagnosis")
        await desk.ask("my diagnosis", chat="b")
        before = len(model.requests)
        assert await health.problems() == await health.problems() == {}
        assert len(model.requests) == before + probes


async def test_a_model_that_refuses_the_tools_is_named_and_is_not_quoted(home, model):
    model.otherwise = quoting(400, lambda seen: seen.body.get("tools"))
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("my diagnosis")
        problem = (await desk.gateway.frontend.health.problems())["model fake-model"]
    assert "diagnosis" not in problem and "Cannot parse" not in problem


async def test_a_failed_model_is_probed_once_a_minute_and_cleared_with_no_chat(home, model, clock):
    model.windows["spare"] = 64_000
    model.otherwise = Fail(503)
    config = configure(home, model, model_settings={"fallbacks": ["spare"]})
    async with open_desk(config, clock) as desk:
        health = desk.gateway.frontend.health
        await desk.ask("hello")
        named = await health.problems()
        assert set(named) == {"model fake-model", "model spare"}
        before = len(model.requests)
        assert await health.problems() == named
        clock.time += 60
        assert await health.problems() == named
        assert len(model.requests) == before + 2
        model.otherwise = "Back again."
        clock.time += 60
        assert await health.problems() == {}


async def test_a_model_that_only_one_chat_has_chosen_is_not_named(home, model):
    model.windows["other-model"] = 64_000
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("/model other-model")
        model.otherwise = Fail(401)
        await desk.ask("hello")
        assert model.turns[-1].body["model"] == "other-model"
        assert await desk.gateway.frontend.health.problems() == {}


async def test_health_names_the_main_model_while_a_fallback_answers(home, model):
    model.windows["spare"] = 64_000
    model.otherwise = lambda seen: "Hello." if seen.body["model"] == "spare" else Fail(402)
    async with open_desk(configure(home, model, model_settings={"fallbacks": ["spare"]})) as desk:
        assert "Hello." in await desk.ask("hello")
        assert list(await desk.gateway.frontend.health.problems()) == ["model fake-model"]
