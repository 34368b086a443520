"""The gateway and its workers, as real processes that are killed without warning.

They are forked from a server that has done the imports, so a restart costs little.
"""

import asyncio
import multiprocessing
import os
import sys
from pathlib import Path

from tests.interleaving.trap import EXIT_CODE, Trap

_INHERITED = ("HOME", "LANG", "PYTHONPATH", "TIKTOKEN_CACHE_DIR")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "gateway.cli.start",
        "gateway.platforms.telegram.adapter",
        "gateway.platforms.discord.adapter",
        "gateway.platforms.markup.entities",
        "gateway.cluster.leader",
        "gateway.cluster.worker",
        "genai_prices.data",
        "pytest",  # Each process imports the main module again.
    ]
)


class Processes:
    """`threadkeep run` as "gateway", and `threadkeep worker` as "worker 0" and so on."""

    def __init__(self, home, workers):
        self.trap = Trap(_CONTEXT)
        self._names = ["gateway", *(f"worker {n}" for n in range(workers))]
        self._running = {}
        self._killed = set()
        self._log = home.path / "daemon.log"
        self._log.touch()
        # A bubblewrap that fails, so that each command in the terminal needs an approval.
        programs = home.path / "bin"
        programs.mkdir()
        (programs / "bwrap").write_text("#!/bin/sh\nexit 1\n")
        (programs / "bwrap").chmod(0o755)
        self._environment = {
            name: os.environ[name] for name in _INHERITED if name in os.environ
        } | {
            "HTTPS_PROXY": "http://127.0.0.1:1",  # Without a vocabulary, tiktoken would fetch one.
            "NO_PROXY": "127.0.0.1",
            "THREADKEEP_HOME": str(home.path),
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        }

    async def __aenter__(self):
        for name in self._names:
            await self._start(name)
        return self

    async def __aexit__(self, *_):
        for name in self._running:
            self.kill(name)
        for name in self._running:
            await self.wait(name)

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def crashed(self):
        """Those that have ended without being killed."""
        ended = {name for name, process in self._running.items() if not process.is_alive()}
        return ended - self._killed - self.trapped

    @property
    def trapped(self):
        """Those that the trap has ended."""
        return {name for name, process in self._running.items() if process.exitcode == EXIT_CODE}

    def kill(self, name):
        self._killed.add(name)
        self._running[name].kill()

    async def wait(self, name):
        while self._running[name].is_alive():  # noqa: ASYNC110 - it is another process
            await asyncio.sleep(0.005)

    async def restart(self, name):
        await self._start(name)
        self._killed.discard(name)

    async def _start(self, name):
        command = "run" if name == "gateway" else "worker"
        arguments = command, self._environment, self._log, self.trap
        process = _CONTEXT.Process(target=_main, args=arguments)
        await asyncio.to_thread(process.start)
        self._running[name] = process


def _main(command, environment, log, trap):
    from gateway.cli import main

    with Path(log).open("a") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment, PTB_TIMEDELTA="1")  # Importing the adapter had set that.
    sys.argv = ["threadkeep", command]
    trap.install()
    main()
