"""What the daemon counts, for `/metrics`."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

disable_created_metrics()  # type: ignore[no-untyped-call]
_registry = CollectorRegistry()
ProcessCollector(registry=_registry)


def _counter(name: str, about: str, label: str) -> Counter:
    return Counter(f"threadkeep_{name}", about, [label], registry=_registry)


def _gauge(name: str, about: str, *labels: str) -> Gauge:
    return Gauge(f"threadkeep_{name}", about, labels, registry=_registry)


MESSAGES = _counter("messages", "Messages stored", "platform")
TURNS = _counter("turns", "Turns and commands", "outcome")
TURN_SECONDS = _counter("turn_seconds", "Time spent on them", "outcome")
REPLIES = _counter("replies", "Posts taken from the outbox", "outcome")
COMPACTIONS = _counter("compactions", "Compactions", "engine")
TOKENS = _counter("tokens", "Tokens of model calls", "kind")
DOLLARS = _counter("dollars", "Spending, as the caps count it", "purpose")
DOLLARS_BY_SOURCE = _counter("dollars_by_source", "The same, by where its price is from", "source")

HEALTHY = _gauge("healthy", "1 if /healthz names no problem")
UNANSWERED = _gauge("unanswered_messages", "Messages in the inbox")
UNSENT = _gauge("unsent_replies", "Posts in the outbox")
QUEUE_AGE = _gauge("queue_age_seconds", "How long its oldest item has waited", "queue")
SET_ASIDE = _gauge("set_aside_items", "Items that it has given up on", "queue")
LOOP_LAG = _gauge("event_loop_lag_seconds", "The worst in the last minute")
TASKS = _gauge("tasks", "Tasks on the event loop")


def exposition() -> bytes:
    """Every metric, in Prometheus's text format."""
    return generate_latest(_registry)
