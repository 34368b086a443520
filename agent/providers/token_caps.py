"""How many tokens a server allows, as its errors show it."""

from dataclasses import replace

from agent.clock import Clock
from agent.providers.endpoint import Endpoint
from agent.providers.errors import MIN_REPLY_TOKENS, Allowance, ErrorKind, ProviderError
from agent.providers.windows import ModelLimits

_DEFAULT_OUTPUT_TOKENS = 16_384
_MAX_OUTPUT_TOKENS = 32_000  # Unless the user asks for more.
_MIN_OUTPUT_TOKENS = 128
_MIN_ALLOWANCE = 4_000  # No conversation fits in less.
_LOW_CREDIT_TTL = 3_600  # Seconds. The account may have been topped up by then.


class TokenCaps:
    """One model's limits, lowered by whatever its server has stated since they were looked up."""

    def __init__(self, endpoint: Endpoint, limits: ModelLimits, clock: Clock) -> None:
        self.limits = limits
        self.notices: dict[str, str] = {}  # By subject.
        self._endpoint = endpoint
        self._clock = clock
        self._affordable = 0
        self._low_credit_until = 0.0
        self._note_overruled_setting()

    @property
    def max_output(self) -> int:
        """The most that a request may ask for."""
        stated = self.limits.max_output
        usual = min(stated or _DEFAULT_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS)
        wanted = max(usual, self._endpoint.tuning.max_tokens or 0)
        is_low = self._clock.monotonic() < self._low_credit_until
        affordable = self._affordable if is_low else None
        return min(filter(None, [wanted, stated, affordable]))

    def lower(self, asked: int, error: ProviderError) -> int | None:
        """Learn from the error, and return a smaller `max_tokens` if that may cure it."""
        if error.allowance:
            cap = self._fit_allowance(asked, error.allowance)
        elif error.kind is ErrorKind.QUOTA and error.max_output:
            cap = self._fit_credit(error.max_output)
        elif error.kind is ErrorKind.OUTPUT_CAP or asked > (error.max_output or asked):
            cap = self._fit_output_limit(asked, error)
        else:
            return None
        return cap if cap and cap < asked else None

    def _fit_allowance(self, asked: int, allowance: Allowance) -> int | None:
        """A plan's tokens for one minute have to hold a whole request, so they become the window.

        Servers count `max_tokens` in. If the prompt leaves no room, it has to be compacted.
        """
        if _MIN_ALLOWANCE <= allowance.limit < self.limits.window:
            self.limits = replace(self.limits, window=allowance.limit, source="allowance")
            self.notices[f"allowance {allowance.limit}"] = (
                f"The plan at {self._endpoint.server.label} allows {allowance.limit:,} tokens a "
                "minute, so I keep the conversation within that. A larger plan would hold more."
            )
        room = allowance.limit - max(allowance.requested - asked, 0)
        return room * 3 // 4 if room >= MIN_REPLY_TOKENS else None

    def _fit_credit(self, affordable: int) -> int | None:
        if affordable < MIN_REPLY_TOKENS:
            return None
        self._affordable = affordable * 3 // 4  # It falls with every call.
        self._low_credit_until = self._clock.monotonic() + _LOW_CREDIT_TTL
        self.notices["credit"] = (
            f"The credit at {self._endpoint.server.label} is nearly used up, so long replies will "
            "be cut short. Top it up."
        )
        return self._affordable

    def _fit_output_limit(self, asked: int, error: ProviderError) -> int:
        """The limit that is stated; or else most of the room that is left; or else a quarter."""
        cap = asked
        if error.max_output:
            self.limits = replace(self.limits, max_output=error.max_output)
            self._note_overruled_setting()
            cap = error.max_output
        elif error.window and error.prompt_tokens:
            cap = (error.window - error.prompt_tokens) * 3 // 4
        return max(cap if cap < asked else asked // 4, _MIN_OUTPUT_TOKENS)

    def _note_overruled_setting(self) -> None:
        wanted = self._endpoint.tuning.max_tokens or 0
        if self.limits.max_output and wanted > self.limits.max_output:
            self.notices["max_tokens"] = (
                f"{self._endpoint.model} does not take `max_tokens: {wanted}`, so its own limit of "
                f"{self.limits.max_output:,} is sent."
            )
