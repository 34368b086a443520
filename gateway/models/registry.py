"""The models in use, each looked up once and shared by every chat."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from agent.clock import Clock
from agent.codex.model import codex_model
from agent.codex.process import CodexSupervisor
from agent.context.options import AgentOptions
from agent.engines.registry import EngineSpec
from agent.providers import embedded
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.listing import with_default_model
from agent.providers.model import Model
from agent.providers.pricing import Payer, Spend, price
from agent.providers.windows import CAUTIOUS_WINDOW, ModelLimits, discover, provisional_limits
from agent.providers.wire import Usage
from gateway.config.home import Config
from gateway.config.problems import ConfigError
from gateway.models.choices import check_name, suggest_named
from gateway.models.endpoints import (
    chosen_endpoint,
    ignored_settings,
    main_endpoint,
    summary_endpoint,
)
from gateway.models.health import ModelHealth
from gateway.plugins.engines import selected_engine

Say = Callable[[str], None]

_UNREACHABLE = (ErrorKind.TRANSIENT, ErrorKind.UNTRUSTED)
_MIN_SUMMARISER_WINDOW = 64_000
_FIRST_PROBE_DELAY = 2
_MAX_PROBE_DELAY = 300
_MAX_PROBE_DELAY_IF_UNNAMED = 15  # It is of no use until its server has named it.


@dataclass
class _ProbeBackoff:
    """When a server that has not told a model's limits is next asked, in monotonic time."""

    due: float = 0
    delay: float = _FIRST_PROBE_DELAY

    def postpone(self, now: float, longest: float) -> None:
        self.due = now + self.delay
        self.delay = min(2 * self.delay, longest)


class ModelRegistry:
    """Makes each endpoint's `Model` once, with its window, and keeps the Codex process."""

    def __init__(
        self, config: Config, clock: Clock, say: Say, main: Endpoint, engine: EngineSpec
    ) -> None:
        self.engine = engine
        self._config = config
        self._clock = clock
        self._say = say
        self._main = main
        self._summary = summary_endpoint(config, main)
        self._models: dict[Endpoint, Model] = {}
        self.codex = CodexSupervisor(main.command)
        self._locks: defaultdict[Endpoint, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._backoffs: defaultdict[Endpoint, _ProbeBackoff] = defaultdict(_ProbeBackoff)
        self._health = ModelHealth(self._model, clock)

    @classmethod
    async def start(cls, config: Config, clock: Clock, say: Say) -> Self:
        """Look up the configured models, so that a mistake in the settings shows at once."""
        main = main_endpoint(config)
        models = cls(config, clock, say, main, await selected_engine(config, say))
        options = await models.options()
        models._check_summariser(options)
        if models._summary not in (None, main) and not options.summary_model:
            say("The summary model cannot be reached. Until it can, chats write their own.")
        for name in ignored_settings(config):
            say(f"`model.{name}` is ignored, as `model.default` is a named model. Move it there.")
        for choice in [*config.settings.model.fallbacks, *config.settings.models]:
            chosen_endpoint(config, main, choice)  # A missing key should show now.
            if meant := suggest_named(choice, config.settings):
                say(f"The fallback {choice} is taken for a model on the main server.{meant}")
        if main.api_mode == APP_SERVER:
            await models.codex.process()
        return models

    async def close(self) -> None:
        await self._health.close()
        await self.codex.close()

    async def problems(self) -> dict[str, str]:
        """A health check: the models in the settings that refuse every call, with the cause.

        A model that only one chat has chosen is that chat's own affair.
        """
        settings = self._config.settings
        choices = [None, *settings.model.fallbacks, *settings.models]
        configured = {*map(self._endpoint, choices), self._summary}
        models = {each: model for each, model in self._models.items() if each in configured}
        return await self._health.problems(models)

    async def main(self) -> Endpoint:
        """The settings' model, by the name that its server's list has settled."""
        return (await self._model(self._main)).endpoint

    async def check(self, choice: str, payer: Payer) -> str:
        """Raise an error unless the choice's server has that model. Return any doubt about it."""
        endpoint = self._endpoint(choice)
        if endpoint.provider == "local" or endpoint == self._main:
            return ""
        endpoint = await with_default_model(endpoint)
        return await check_name(self._connect(endpoint, ModelLimits(CAUTIOUS_WINDOW)), payer)

    def _endpoint(self, choice: str | None) -> Endpoint:
        if not choice:
            return self._main
        endpoint = chosen_endpoint(self._config, self._main, choice)
        known = self._models.get(self._main)
        return self._main if known and known.endpoint == endpoint else endpoint

    async def options(self, choice: str | None = None) -> AgentOptions:
        """What a chat runs under, given its /model choice."""
        settings = self._config.settings
        endpoint = self._endpoint(choice)
        return AgentOptions(
            model=await self._model(endpoint),
            policy=settings.compression,
            summary_model=await self._summary_model() if self._summary != endpoint else None,
            cache_ttl=settings.prompt_caching.cache_ttl,
            clock=self._clock,
            recall=settings.memory.recall,
            limits=settings.limits,
            builtin=self.engine.builtin,
        )

    async def _summary_model(self) -> Model | None:
        """The separate summary model. Until its server has told its window, chats do without it."""
        model = await self._model(self._summary) if self._summary else None
        is_unknown = (
            model and model.limits.provisional and model.limits.source == "cautious default"
        )
        return None if is_unknown else model

    async def _model(self, endpoint: Endpoint) -> Model:
        known = self._models.get(endpoint)
        if known and not self._is_worth_asking_again(endpoint, known):
            return known
        async with self._locks[endpoint]:
            if self._models.get(endpoint) is not known:  # Another chat has looked it up meanwhile.
                return self._models[endpoint]
            if known is None and endpoint.provider == "local":
                self._models[endpoint] = await asyncio.to_thread(self._load_embedded, endpoint)
            else:
                self._models[endpoint] = await self._look_up(endpoint, known)
                if known:
                    longest = _MAX_PROBE_DELAY if known.name else _MAX_PROBE_DELAY_IF_UNNAMED
                    self._backoffs[endpoint].postpone(self._clock.monotonic(), longest)
            return self._models[endpoint]

    def _is_worth_asking_again(self, endpoint: Endpoint, known: Model) -> bool:
        """Whether to probe for provisional limits now. Nobody waits for another chat's probe."""
        if not known.limits.provisional:
            return False
        is_due = self._clock.monotonic() >= self._backoffs[endpoint].due
        return is_due and not self._locks[endpoint].locked()

    async def _look_up(self, endpoint: Endpoint, known: Model | None) -> Model:
        """The model with its name and limits.

        It stays the `known` one unless those have changed, as a new one costs each chat its draft.
        """
        is_summariser = endpoint == self._summary
        try:
            endpoint = await with_default_model(endpoint)
        except ProviderError as error:
            can_wait = endpoint != self._main or self._config.settings.model.fallbacks
            if not (endpoint.model or (can_wait and error.kind in _UNREACHABLE)):
                raise
            # The table's default, or no name at all, stands in until the server answers.
            return known or self._connect(endpoint, await provisional_limits(endpoint))
        limits = await self._limits(endpoint, is_summariser)
        if known and known.endpoint == endpoint:
            if limits.provisional:
                return known
            if (known.limits.window, known.limits.tools) == (limits.window, limits.tools):
                known.confirm_limits(limits)
                return known
        await asyncio.to_thread(price, Spend.at(endpoint, "reply", Usage()))  # The first is slow.
        return self._connect(endpoint, limits)

    def _connect(self, endpoint: Endpoint, limits: ModelLimits) -> Model:
        if endpoint.api_mode == APP_SERVER:
            return codex_model(endpoint, limits, self.codex)
        return Model(endpoint, limits, clock=self._clock)

    async def _limits(self, endpoint: Endpoint, is_summariser: bool) -> ModelLimits:
        """A model's limits. On the main server, an unknown window is the main model's."""
        limits = await discover(endpoint)
        is_neighbour = endpoint.base_url == self._main.base_url and not is_summariser
        if not is_neighbour or limits.source not in ("relative", "cautious default"):
            return limits
        if configured := self._main.tuning.context_length:
            return replace(limits, window=configured, source="setting")
        main = self._models.get(self._main)
        if endpoint.server.self_hosted and main and main.limits.source == "server":
            return replace(limits, window=main.limits.window, source="relative")
        return limits

    def _load_embedded(self, endpoint: Endpoint) -> Model:
        """Load a model into this process, or the tiny one if that cannot be done."""
        self._say(f"Loading {endpoint.model}. It is downloaded the first time.")
        try:
            return embedded.load(endpoint, endpoint.tuning.context_length)
        except embedded.Unavailable as error:
            if endpoint.model == embedded.FALLBACK_MODEL:
                raise ConfigError(f"{error} `threadkeep setup` connects a hosted model.") from error
            self._say(
                f"{error} Using {embedded.FALLBACK_MODEL} instead, which is tiny and cannot call "
                "tools. `threadkeep setup` connects a better model."
            )
        return self._load_embedded(replace(endpoint, model=embedded.FALLBACK_MODEL))

    def _check_summariser(self, options: AgentOptions) -> None:
        model = options.summary_model
        allowed = self._config.settings.auxiliary.compression.allow_small_context
        if model and model.limits.window < _MIN_SUMMARISER_WINDOW and not allowed:
            meant = suggest_named(model.name, self._config.settings)
            raise ConfigError(
                f"The summary model {model.name} holds {model.limits.window:,} tokens "
                f"({model.limits.source}) and needs {_MIN_SUMMARISER_WINDOW:,}. Choose another, or "
                "under `auxiliary.compression` correct `context_length` or set "
                f"`allow_small_context: true`.{meant}"
            )
