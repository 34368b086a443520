"""The job queue on a real PostgreSQL, with jobs that do what the test says."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from sqlalchemy import event

from gateway.cluster.health import WorkerCheck, publish
from gateway.cluster.heartbeat import Heartbeat
from gateway.cluster.runner import JobKind, JobRunner
from gateway.ops.health import Health
from gateway.ops.queue_watch import measure_queues
from gateway.runtime import metrics
from gateway.runtime.retries import MAX_CRASHES, Outage
from gateway.runtime.tasks import background_tasks
from gateway.store import jobs, leases, requeue, workers
from tests.fakes.server import until
from tests.support import query

pytestmark = pytest.mark.postgres

JOBS = "SELECT status, attempts FROM procrastinate_jobs ORDER BY id"
SILENCE = "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 hour' RETURNING id"


@pytest.fixture
async def start(database, clock):
    """Start a runner whose turns are `work`."""
    async with AsyncExitStack() as stack:

        async def start(work, worker=None):
            worker = worker or await workers.register(database)
            kinds = {jobs.TURN: JobKind(work, "Set aside: {reason}.")}
            runner = JobRunner(database, clock, worker, kinds, concurrency=2)
            stack.push_async_callback(runner.cancel)
            await stack.enter_async_context(background_tasks(runner.take_jobs()))
            return runner

        yield start


@pytest.fixture
def done():
    """Work that only notes its conversation."""

    async def work(conversation_id):
        work.ids.append(conversation_id)

    work.ids = []
    return work


async def all_ended(home):
    await until(lambda: not query(home, JOBS))


async def test_a_job_that_its_living_worker_is_not_running_is_retried(home, database, start, done):
    worker = await workers.register(database)
    await jobs.ensure(database, jobs.TURN, [1])
    await leases.take(database, worker)
    runner = await start(done, worker)
    await runner.reconcile()
    runner.wake()
    await all_ended(home)
    assert done.ids == [1]


async def test_a_running_job_is_left_alone_until_its_lease_is_lost(home, database, start):
    events = []

    async def work(conversation_id):
        events.append("began")
        try:
            await asyncio.sleep(60 if len(events) == 1 else 0)
        finally:
            await asyncio.sleep(0.05)
            events.append("ended")

    await jobs.ensure(database, jobs.TURN, [1])
    runner = await start(work)
    await until(lambda: events)
    await runner.reconcile()
    assert query(home, JOBS) == [("doing", 0)] and events == ["began"]

    [(later,)] = query(home, "SELECT now()")
    assert await leases.retry_stalled(database, later) == 1
    runner.wake()  # The same worker takes it again.
    await all_ended(home)
    assert events == ["began", "ended", "began", "ended"]


async def test_a_job_that_another_worker_has_taken_over_is_stopped(home, database, start):
    await jobs.ensure(database, jobs.TURN, [1])
    runner = await start(lambda _: asyncio.Event().wait())
    await until(lambda: runner.leases)
    other = await workers.register(database)
    query(home, f"UPDATE procrastinate_jobs SET worker_id = {other}, attempts = 1 RETURNING id")
    await runner.reconcile()
    await until(lambda: not runner.leases)
    assert query(home, JOBS) == [("doing", 1)]


async def test_after_an_outage_the_others_get_time_to_be_heard(home, database, clock):
    await jobs.ensure(database, jobs.TURN, [1])
    await leases.take(database, await workers.register(database))
    heartbeat = Heartbeat(database, clock, await workers.register(database), dead_after=40)
    query(home, SILENCE)
    clock.time += 3_600
    for _ in range(4):
        await heartbeat.beat()
        clock.time += 10
    assert query(home, JOBS) == [("doing", 0)]
    await heartbeat.beat()
    assert query(home, JOBS) == [("todo", 1)]
    assert query(home, "SELECT id FROM procrastinate_workers") == [(2,)]


async def test_a_job_waits_out_an_outage_of_any_length(home, database, start, clock):
    async def work(conversation_id):
        if len(clock.slept) < 100:
            raise Outage("not now")

    await jobs.ensure(database, jobs.TURN, [1])
    await start(work)
    await all_ended(home)
    assert len(clock.slept) == 100 and not query(home, "SELECT 1 FROM set_aside")


async def test_a_job_that_cannot_work_is_set_aside_and_can_be_retried(home, database, start):
    tries, broken = [], {1}

    async def work(conversation_id):
        tries.append(conversation_id)
        if conversation_id in broken:
            raise KeyError("somebody's words")

    await jobs.ensure(database, jobs.TURN, [1, 2])
    runner = await start(work)
    await all_ended(home)
    [(item_id, *row)] = query(home, "SELECT id, queue, chat_id, attempts FROM set_aside")
    [(post,)] = query(home, "SELECT post FROM outbox WHERE chat_id = 'a'")
    assert row == ["jobs", "a", 2] and sorted(tries) == [1, 1, 2]
    assert post["text"] == "Set aside: an internal error (KeyError)."

    await jobs.ensure(database, jobs.TURN, [1])  # The gateway's sweep does not bring it back.
    assert not query(home, JOBS)

    broken.clear()
    await requeue.put_back(database, item_id)
    runner.wake()
    await all_ended(home)
    assert tries[3:] == [1] and not query(home, "SELECT 1 FROM set_aside")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (f"attempts = {MAX_CRASHES}", "restarted several times"),
        ("task_name = 'other'", "no such kind of job"),
        ("args = '{}'", "names no conversation"),
    ],
)
async def test_a_hopeless_job_is_never_started(home, database, start, done, change, reason):
    await jobs.ensure(database, jobs.TURN, [1, 2])
    query(home, f"UPDATE procrastinate_jobs SET {change} WHERE id = 1 RETURNING id")
    await start(done)
    await all_ended(home)
    [(stored,)] = query(home, "SELECT reason FROM set_aside")
    assert reason in stored and done.ids == [2]


async def test_health_names_missing_workers_and_what_living_ones_report(home, database):
    async def refusing():
        return {"model": "it refuses every call"}

    check = WorkerCheck(database, dead_after=30)
    assert list(await check()) == ["worker for turns"]
    worker = await workers.register(database)
    assert await check() == {}

    await publish(database, worker, Health(database, [], "off", [refusing]))
    [(part, why)] = (await check()).items()
    assert part.startswith("model on worker ") and why == "it refuses every call"
    await publish(database, worker, Health(database, [], "off"))
    assert await check() == {}

    await publish(database, worker, Health(database, [], "off", [refusing]))
    await jobs.ensure(database, jobs.COMPACTION, [1, 2])
    query(home, SILENCE)
    problems = await check()
    assert list(problems) == ["worker for turns", "worker for summaries"]
    assert "chats waiting: 2" in problems["worker for summaries"]


async def test_a_write_beside_a_job_goes_through_if_the_job_ends_as_it_is_checked(home, database):
    await jobs.ensure(database, jobs.TURN, [1])
    lease = await leases.take(database, await workers.register(database))

    def end_the_job(*_):
        lease.ended = True
        assert query(home, "DELETE FROM procrastinate_jobs RETURNING id")

    def write(sql):
        event.listen(sql, "before_cursor_execute", end_the_job, once=True)
        lease.check(sql)
        return "written"

    assert await database.write(write) == "written" and lease.ended


async def test_the_metrics_have_the_age_of_the_oldest_job(home, database, start, done):
    async def age():
        await measure_queues(database)
        [family] = metrics.QUEUE_AGE.collect()
        return {sample.labels["queue"]: sample.value for sample in family.samples}["jobs"]

    await jobs.ensure(database, jobs.TURN, [1])
    query(home, "UPDATE procrastinate_events SET at = at - interval '400 s' RETURNING id")
    await jobs.ensure(database, jobs.TURN, [2])
    assert await age() >= 400
    await start(done)
    await all_ended(home)
    assert await age() == 0
