"""Awkward Markdown: how the time to split it grows, and how long that holds up the event loop."""

import asyncio
import gc
import random
import time

from gateway.runtime import threads
from tests.awkward_markdown import SHAPES, platforms, random_shape
from tests.benchmarks.common import Figure

SMALL = 4_000
SIZES = (SMALL, 16_000, 64_000, 264_000, 490_000, 2_000_000)
RANDOM_SHAPES = 100
NOISE_SECONDS = 0.02  # Shorter times say nothing about growth.


def cpu_seconds(platform, text):
    started = time.thread_time()
    platform.split(text, markdown=True)
    return time.thread_time() - started


async def split_in_thread(platform, text):
    """Return the CPU time of the split, and the most that passed between two turns of the loop."""
    gc.collect()  # What the last case has left.
    splitting = asyncio.create_task(asyncio.to_thread(cpu_seconds, platform, text))
    stall = 0
    while not splitting.done():
        before = time.process_time()
        await asyncio.sleep(0.001)
        stall = max(stall, time.process_time() - before)
    return splitting.result(), stall


async def run(data):
    threads.share_fairly()
    chance = random.Random(0)
    shapes = SHAPES | dict(random_shape(chance) for _ in range(RANDOM_SHAPES))
    small, slowest, growths, stalls = [], [], [], []
    for platform in platforms():
        platform.split("*Imports* are not timed.", markdown=True)
        gc.collect()
        gc.freeze()  # As the daemon does once it has started.
        for name, shape in shapes.items():
            case = f"{name}, {platform.name}"
            seconds = {}
            for size in SIZES if name in SHAPES else SIZES[:3]:
                seconds[size], stall = await split_in_thread(platform, shape(size))
                stalls.append((stall, case))
            small.append((seconds[SMALL], case))
            slowest.append((max(seconds.values()), case))
            per_char = max(seconds[SMALL], NOISE_SECONDS) / SMALL
            growths.append((max(seconds[size] / size for size in seconds) / per_char, case))
    growth, steepest = max(growths)
    stall, stalling = max(stalls)
    return [
        Figure(f"Most CPU time to split {SMALL:,} characters", "{:.3f} s ({})".format(*max(small))),
        Figure(
            f"Most CPU time at any size to {SIZES[-1]:,}", "{:.2f} s ({})".format(*max(slowest))
        ),
        Figure(
            f"Most CPU time for a character at any size, against {SMALL:,}",
            f"{growth:.1f} times ({steepest})",
            "under 3",
            growth < 3,
        ),
        Figure(
            "Longest that a split in a thread holds the event loop, in CPU time",
            f"{stall:.3f} s ({stalling})",
            "under 0.25 s",
            stall < 0.25,
        ),
    ]
