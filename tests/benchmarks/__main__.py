import argparse
import asyncio
import importlib
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

from agent.providers.connections import close_connections

NAMES = [
    "waiting",
    "recall",
    "identifiers",
    "pins",
    "cost",
    "search",
    "peers",
    "crashes",
    "interleavings",
    "soak",
    "archive",
    "importing",
    "workers",
    "restarts",
    "isolation",
    "long_history",
    "markdown",
    "group_pace",
]


async def measure(data, names):
    met = True
    for name in names:
        for figure in await importlib.import_module(f"tests.benchmarks.{name}").run(data):
            verdict = f" [{figure.target}: {'met' if figure.met else 'MISSED'}]"
            print(f"{figure.measure}: {figure.value}{verdict if figure.target else ''}", flush=True)
            met &= figure.met
    await close_connections()
    return met


parser = argparse.ArgumentParser(prog="python -m tests.benchmarks")
parser.add_argument("data", type=Path, help="the folder that docs/architecture.md describes")
parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(NAMES)}")
given = parser.parse_args()
if unknown := set(given.names) - set(NAMES):
    parser.error(f"no benchmark is named {', '.join(unknown)}")
if not (given.data / "tiktoken").is_dir():
    parser.error(f"{given.data} has no tiktoken folder")

logging.disable(logging.WARNING)
logging.getLogger("aiohttp.server").addFilter(  # The fakes' clients get killed.
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], ConnectionError))
)
with tempfile.TemporaryDirectory() as vocabulary:
    shutil.copytree(given.data / "tiktoken", vocabulary, dirs_exist_ok=True)
    os.environ["TIKTOKEN_CACHE_DIR"] = vocabulary
    sys.exit(not asyncio.run(measure(given.data, given.names or NAMES)))
