"""The day's spending, and its caps. It is checked before each model call."""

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

_FRESH_SECONDS = 10  # What other processes spend is seen this much later.
_UNLISTED_PRICE = 5.0  # Dollars a million, for a hosted model that is newer than the catalogue.


class SpendingCaps:
    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._limits, self._zone = settings.limits, ZoneInfo(settings.chat.timezone)
        self._database = database
        self._clock = clock
        self._day = self._read_at = 0.0
        self._spent: defaultdict[str, float] = defaultdict(float)
        self._persons: dict[str, str] = {}

    async def check(self, payer: str) -> None:
        await self._refresh()
        person = self._persons.get(payer, payer)
        theirs = {person, *(each for each, of in self._persons.items() if of == person)}
        for spent, name, whose in [
            (sum(self._spent.get(each, 0) for each in theirs), "daily_dollars_per_person", "Your"),
            (sum(self._spent.values()), "daily_dollars", "The bot's"),
        ]:
            if spent >= (cap := getattr(self._limits, name)):
                raise ProviderError(
                    ErrorKind.REFUSED,
                    f"{whose} budget of ${cap:g} a day is spent. It starts again at midnight "
                    f"({self._zone}), or the owner can raise `limits.{name}`.",
                )

    def charge(self, payer: str, spend: Spend) -> usage.Charge:
        if (dollars := price(spend)) is None:
            usual = 0 if spend.provider == "custom" else _UNLISTED_PRICE
            rate = usual if self._limits.unlisted_price is None else self._limits.unlisted_price
            dollars = rate * (spend.usage.prompt_tokens + spend.usage.completion_tokens) / 10**6
        self._spent[payer] += dollars
        metrics.count("dollars", spend.purpose, dollars)
        for kind, tokens in vars(spend.usage).items():
            metrics.count("tokens", kind.removesuffix("_tokens"), tokens)
        return self._clock.now(), spend, payer, dollars

    async def _refresh(self) -> None:
        now = self._clock.now()
        day = (
            datetime.fromtimestamp(now, self._zone)
            .replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
            .timestamp()
        )
        if day == self._day and now - self._read_at < _FRESH_SECONDS:
            return
        self._read_at = now
        stored, self._persons = await usage.spent_since(self._database, day)
        if day != self._day:
            self._day, self._spent = day, defaultdict(float)
        for payer, dollars in stored.items():  # Our own latest calls may not be stored yet.
            self._spent[payer] = max(self._spent[payer], dollars)


@dataclass
class PendingCharges:
    """Calls that have been charged, and are saved with the next write."""

    budget: SpendingCaps
    payer: str = ""
    charges: list[usage.Charge] = field(default_factory=list)

    async def permit_call(self) -> None:
        await self.budget.check(self.payer)

    def record(self, spend: Spend) -> None:
        self.charges.append(self.budget.charge(self.payer, spend))

    def take(self) -> list[usage.Charge]:
        charges, self.charges = self.charges, []
        return charges
