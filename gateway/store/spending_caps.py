"""The day's spending, and its caps. They are checked before each model call."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

from agent.clock import Clock
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.pricing import Spend, price
from gateway.config.schema import Settings
from gateway.runtime import metrics
from gateway.store import usage
from gateway.store.db.database import Database

_REFRESH_SECONDS = 10  # What other processes spend is seen this much later.
_UNLISTED_PRICE = 5.0  # Dollars a million, for a hosted model that is newer than the catalogue.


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
        theirs = sum(self._spent.get(identity, 0) for identity in {person, *linked})
        self._check_cap("daily_dollars_per_person", theirs, whose="Your")
        self._check_cap("daily_dollars", sum(self._spent.values()), whose="The bot's")

    def _check_cap(self, setting: str, spent: float, whose: str) -> None:
        cap = getattr(self._limits, setting)
        if spent >= cap:
            raise ProviderError(
                ErrorKind.REFUSED,
                f"{whose} budget of ${cap:g} a day is spent. It starts again at midnight "
                f"({self._zone}), or the owner can raise `limits.{setting}`.",
            )

    def charge(self, payer: str, spend: Spend) -> usage.Charge:
        """Count a model call against the caps, and return its entry for the ledger."""
        dollars = price(spend)
        if dollars is None:
            dollars = self._unlisted_price(spend)
        self._spent[payer] += dollars
        metrics.DOLLARS.labels(spend.purpose).inc(max(dollars, 0))
        for kind, tokens in spend.usage.tokens.items():
            metrics.TOKENS.labels(kind.removesuffix("_tokens")).inc(max(tokens, 0))
        return usage.Charge(self._clock.now(), spend, payer, dollars)

    def _unlisted_price(self, spend: Spend) -> float:
        rate = self._limits.unlisted_price
        if rate is None:
            rate = 0 if spend.provider == "custom" else _UNLISTED_PRICE
        return rate * (spend.usage.prompt_tokens + spend.usage.completion_tokens) / 10**6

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
