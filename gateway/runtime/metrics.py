"""What the daemon counts. The Prometheus library is loaded only when someone asks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

_ABOUT = {
    "messages": ("Messages stored", "platform"),
    "turns": ("Turns and commands", "outcome"),
    "turn_seconds": ("Time spent on them", "outcome"),
    "replies": ("Posts taken from the outbox", "outcome"),
    "compactions": ("Compactions", "engine"),
    "tokens": ("Tokens of model calls", "kind"),
    "dollars": ("Spending, as the caps count it", "purpose"),
}

_counts: defaultdict[tuple[str, str], float] = defaultdict(float)


def count(name: str, label: str, amount: float = 1) -> None:
    _counts[name, label] += amount


def exposition(gauges: Mapping[str, float]) -> bytes:
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    class Ours:
        def collect(self) -> Iterator[Any]:
            for name, (about, label) in _ABOUT.items():
                family = CounterMetricFamily(f"threadkeep_{name}", about, labels=[label])
                for (of, value), amount in list(_counts.items()):
                    if of == name:
                        family.add_metric([value], amount)
                yield family
            for name, amount in gauges.items():
                yield GaugeMetricFamily(f"threadkeep_{name}", name.replace("_", " "), amount)

    registry = CollectorRegistry()
    registry.register(Ours())
    ProcessCollector(registry=registry)
    return generate_latest(registry)
