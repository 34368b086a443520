"""A prefix cache with breakpoints, lifetimes and a limited look back, as Anthropic's has."""

import hashlib

from tests.fakes.models.script import require

LIFETIMES = {"5m": 300, "1h": 3_600}
LOOKBACK = 20
SMALLEST = 512


class PrefixCache:
    """A provider's prompt cache: the prefixes that it holds, each until its TTL runs out."""

    def __init__(self, clock):
        self._clock = clock
        self._entries = {}  # By the prefix's hash: when it lapses, and its lifetime.

    def use(self, seen, sizes):
        marks = {i: b.marker.get("ttl", "5m") for i, b in enumerate(seen.blocks) if b.marker}
        require(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided")
        require([*marks.values()] == sorted(marks.values()), "1h must not come after 5m")
        digest = hashlib.sha256(seen.body["model"].encode())
        keys = []
        for block in seen.prefix:
            digest.update(repr(block).encode())
            keys.append(digest.hexdigest())

        now = self._clock.now()
        near = {i for mark in marks for i in range(max(mark - LOOKBACK, 0), mark + 1)}
        live = [i for i in near if self._entries.get(keys[i], (0, 0))[0] > now]
        for i in live:
            lifetime = self._entries[keys[i]][1]
            self._entries[keys[i]] = now + lifetime, lifetime
        seen.cache_read = sum(sizes[: max(live, default=-1) + 1])
        for i, ttl in marks.items():
            if (size := sum(sizes[: i + 1])) >= SMALLEST and i > max(live, default=-1):
                self._entries[keys[i]] = now + LIFETIMES[ttl], LIFETIMES[ttl]
                seen.cache_write = size - seen.cache_read
                seen.cache_write_1h = seen.cache_write if ttl == "1h" else seen.cache_write_1h
