"""The day's spending, and its caps. They are checked before each model call."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from agent.clock import Clock
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.pricing import Spend, cost_of, plausible_usage
from gateway.config.schema import Settings
from gateway.runtime import metrics
from gateway.store import usage
from gateway.store.db.database import Database

_REFRESH_SECONDS = 10  # What other processes spend is seen this much later.


class SpendingCaps:
    """What each person has spent today, kept in memory and refreshed from the ledger."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._limits = settings.limits
        self._zone = ZoneInfo(settings.chat.timezone)
        self._database = database
        self._clock = clock
        self._midnight = 0.0
        self._refreshed_at = 0.0
        self._spent: defaultdict[str, float] = defaultdict(float)  # By identity.
        self._person_of: dict[str, str] = {}  # For linked identities.

    async def check(self, payer: str) -> None:
        """Raise an error if this person's cap, or the bot's, has been reached."""
        await self._refresh()
        person = self._person_of.get(payer, payer)
        linked = [identity for identity, of in self._person_of.items() if of == person]
        await self._check_cap("daily_dollars_per_person", {person, *linked}, whose="Your")
        await self._check_cap("daily_dollars", list(self._spent), whose="The bot's")

    async def _check_cap(self, setting: str, payers: Collection[str], whose: str) -> None:
        cap = getattr(self._limits, setting)
        if sum(self._spent.get(payer, 0) for payer in payers) < cap:
            return
        raise ProviderError(
            ErrorKind.REFUSED,
            f"{whose} budget of ${cap:g} a day is spent. It starts again at midnight "
            f"({self._zone}), or the owner can raise `limits.{setting}`."
            f"{await self._mention_guesses(payers)}",
        )

    async def _mention_guesses(self, payers: Collection[str]) -> str:
        """A further sentence, if guessed prices have helped to reach a cap."""
        totals = await usage.totals_since(self._database, self._midnight, payers)
        guessed = ", ".join(sorted({t.spend.model for t in totals if t.cost.source.is_guess}))
        if not guessed:
            return ""
        return f" The price of {guessed} is a guess, which `model.prices` can correct."

    def charge(self, payer: str, spend: Spend) -> usage.Charge:
        """Count a model call against the caps, and return its entry for the ledger."""
        now = self._clock.now()
        spend = replace(spend, usage=plausible_usage(spend.usage))
        cost = cost_of(spend, now, self._limits.unlisted_price)
        self._spent[payer] += cost.dollars
        metrics.DOLLARS.labels(spend.purpose).inc(cost.dollars)
        metrics.DOLLARS_BY_SOURCE.labels(cost.source.kind).inc(cost.dollars)
        for kind, tokens in spend.usage.tokens.items():
            metrics.TOKENS.labels(kind.removesuffix("_tokens")).inc(tokens)
        return usage.Charge(now, spend, payer, cost)

    async def _refresh(self) -> None:
        now = self._clock.now()
        local = datetime.fromtimestamp(now, self._zone)
        midnight = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0).timestamp()
        if midnight == self._midnight and now - self._refreshed_at < _REFRESH_SECONDS:
            return
        self._refreshed_at = now
        stored, self._person_of = await usage.spent_since(self._database, midnight)
        if midnight != self._midnight:
            self._midnight = midnight
            self._spent.clear()
        for payer, dollars in stored.items():  # Our own latest calls may not be stored yet.
            self._spent[payer] = max(self._spent[payer], dollars)


@dataclass
class PendingCharges:
    """The agent's `Payer`: calls that have been charged, and are saved with the next write."""

    caps: SpendingCaps
    payer: str = ""
    _unsaved: list[usage.Charge] = field(default_factory=list)

    async def permit_call(self) -> None:
        await self.caps.check(self.payer)

    def record(self, spend: Spend) -> None:
        self._unsaved.append(self.caps.charge(self.payer, spend))

    def take(self) -> list[usage.Charge]:
        charges, self._unsaved = self._unsaved, []
        return charges
