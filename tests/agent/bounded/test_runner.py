"""Bounded processes. The calls are snippets of Python, which a process needs no module to run."""

import asyncio
import os
import sys
from functools import partial

import pytest

from agent.bounded import runner
from agent.bounded.runner import ProcessError, run_bounded
from agent.errors import ThreadkeepError
from tests.fakes.server import until
from tests.support import ROOT

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems lack this limit")


def run(code, owner="a", seconds=60):
    return run_bounded(partial(exec, code, {}), owner=owner, seconds=seconds, cure="Send less.")


def evaluate(expression):
    return run_bounded(partial(eval, expression, {}), owner="a", seconds=60, cure="")


@pytest.fixture
async def busy():
    """Code that calls us and then never lets go of the interpreter, and the calls that it makes."""
    calls = asyncio.Queue()
    async with await asyncio.start_server(
        lambda *ends: calls.put_nowait(ends), "127.0.0.1"
    ) as server:
        address = server.sockets[0].getsockname()
        yield (
            f"import socket; held = socket.create_connection({address}); sum(range(10**10))",
            calls,
        )


async def test_large_arguments_and_results_pass_whole():
    data = os.urandom(3_000_000)
    assert await run_bounded(partial(bytes.hex, data), owner="a", seconds=60, cure="") == data.hex()


async def test_a_process_gets_no_secrets_and_may_print(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    variables = await evaluate("print('noise', flush=True) or dict(__import__('os').environ)")
    assert "PYTHONPATH" in variables and not {"SOME_KEY", "HTTPS_PROXY"} & set(variables)


async def test_a_process_leaves_stopping_to_its_parent():
    assert await evaluate("(s := __import__('signal')).raise_signal(s.SIGTERM) or 'on'") == "on"


async def test_a_refusal_keeps_its_words():
    with pytest.raises(ThreadkeepError, match=r"^No\.$"):
        await run("from agent.errors import ThreadkeepError; raise ThreadkeepError('No.')")


@pytest.mark.parametrize(
    ("code", "seconds", "cause"),
    [
        ("import time; time.sleep(60)", 0.2, "over 0.2 seconds"),
        pytest.param("bytes(10**9)", 60, "too much memory", marks=only_linux),
        ("from agent.bounded.child import *; require_memory(10**9)", 60, "too much memory"),
        ("import os; os.abort()", 60, "exit code"),
        ("raise KeyError('private')", 60, "KeyError"),
    ],
)
async def test_a_failure_names_its_cause_and_cure(caplog, code, seconds, cause):
    with pytest.raises(ProcessError, match=rf"{cause}.* Send less\.$") as raised:
        await run(code, seconds=seconds)
    assert "private" not in f"{raised.value}{caplog.text}"


async def test_a_result_has_a_limit(monkeypatch):
    monkeypatch.setattr(runner, "_MAX_RESULT_BYTES", 1_000)
    with pytest.raises(ProcessError, match="too much memory"):
        await evaluate("bytes(10**6)")


async def test_a_process_that_dies_before_it_has_read_its_call_is_reported(monkeypatch):
    monkeypatch.setattr(runner, "_START", "raise SystemExit(3)")
    with pytest.raises(ProcessError, match="exit code 3"):
        await run(" " * 10**6)


async def test_a_process_that_cannot_start_is_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "none"))
    with pytest.raises(ProcessError, match="could not start"):
        await run("")


async def test_what_outgrows_a_small_process_gets_the_large_one():
    assert await evaluate("len(bytes(300_000_000))") == 300_000_000


HIDES_LACK_OF_MEMORY = """
from agent.bounded.child import Damaged
try:
    bytes({})
except MemoryError:
    raise Damaged("It is damaged.") from None
"""


@only_linux
async def test_a_lack_of_memory_is_never_reported_as_damage():
    with pytest.raises(ProcessError, match="too much memory"):
        await run(HIDES_LACK_OF_MEMORY.format(10**9))


async def test_only_the_large_process_is_believed_about_damage():
    code = "from agent.bounded import child\nif child._memory_limit < {}: raise child.Damaged('No')"
    assert await run(code.format(runner._LARGE_BYTES)) is None
    with pytest.raises(ThreadkeepError, match=r"^No$"):
        await run(code.format(10**10))


async def test_it_works_where_limits_cannot_be_set(monkeypatch):
    refuse = "import resource; resource.setrlimit = lambda *_: int('refused')"
    monkeypatch.setattr(runner, "_START", f"{refuse}; {runner._START}")
    assert await evaluate("len(bytes(10**9))") == 10**9


async def test_cancelling_kills_the_process_and_frees_its_place(busy):
    code, calls = busy
    task = asyncio.create_task(run(code))
    connection, _ = await calls.get()
    task.cancel()
    assert await asyncio.wait_for(connection.read(), 10) == b""
    assert await evaluate("1 + 1") == 2


@only_linux
async def test_a_process_dies_with_its_parent(busy):
    code, calls = busy
    program = (
        "import asyncio, functools, sys; from agent.bounded.runner import run_bounded; "
        "call = functools.partial(exec, sys.argv[1], {}); "
        "asyncio.run(run_bounded(call, owner=1, seconds=60, cure=''))"
    )
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", program, code, cwd=ROOT)
    connection, _ = await calls.get()
    parent.kill()
    await parent.wait()
    assert await asyncio.wait_for(connection.read(), 10) == b""


async def test_owners_take_turns_and_small_work_never_waits_for_large(monkeypatch):
    started, large_may_end = [], asyncio.Event()

    async def run_process(call, memory, seconds):
        name = call.args[0]
        if name == "small":
            return "returned", None
        if memory == runner._SMALL_BYTES:
            return "out of memory", None
        started.append(name)
        await large_may_end.wait()
        return "returned", None

    monkeypatch.setattr(runner, "_run_process", run_process)
    names = ["a1", "a2", "a3", "b1", "b2", "c1", "d1"]
    albums = asyncio.gather(*(run(name, owner=name[0]) for name in names))
    await asyncio.create_task(run("small", owner="e"))
    assert started == ["a1"]
    large_may_end.set()
    await albums
    assert started == ["a1", "b1", "c1", "d1", "a2", "b2", "a3"]


async def test_only_a_few_processes_run_at_once(monkeypatch):
    running, counts = set(), []

    async def run_process(call, memory, seconds):
        running.add(call)
        await asyncio.sleep(0)
        counts.append(len(running))
        running.remove(call)
        return "returned", None

    monkeypatch.setattr(runner, "_run_process", run_process)
    await asyncio.gather(*(run("", owner) for owner in range(10)))
    assert max(counts) == 4


async def test_quick_work_waits_for_neither_slow_nor_large_work(monkeypatch):
    running, may_end = [], asyncio.Event()

    async def run_process(call, memory, seconds):
        name = call.args[0]
        if name == "large" and memory == runner._SMALL_BYTES:
            return "out of memory", None
        running.append(name)
        try:
            if name != "quick":
                await may_end.wait()
            return "returned", list(running)
        finally:
            running.remove(name)

    monkeypatch.setattr(runner, "_run_process", run_process)
    monkeypatch.setattr(runner, "_QUICK_SECONDS", 0.01)
    names = ["large", "large", *["slow"] * 6]
    heavy = asyncio.gather(*(run(name, owner) for owner, name in enumerate(names)))
    await asyncio.wait_for(asyncio.create_task(run("quick")), 10)
    await until(lambda: sorted(running) == ["large", "slow", "slow"])
    assert sorted(await run("quick")) == ["large", "quick", "slow", "slow"]
    may_end.set()
    assert all(name in seen for name, seen in zip(names, await heavy, strict=True))
