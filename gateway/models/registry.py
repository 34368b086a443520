"""The models in use, each looked up once and shared by every chat."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from agent.clock import Clock
from agent.codex.model import codex_model
from agent.codex.process import CodexSupervisor
from agent.context.options import AgentOptions
from agent.engines.registry import EngineSpec
from agent.providers import embedded
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.model import Model
from agent.providers.pricing import Spend, price
from agent.providers.windows import ModelLimits, discover, served_models
from agent.providers.wire import Usage
from gateway.config.home import Config
from gateway.config.problems import ConfigError
from gateway.models.endpoints import chosen_endpoint, main_endpoint, summary_endpoint
from gateway.plugins.engines import selected_engine

Say = Callable[[str], None]

_MIN_SUMMARISER_WINDOW = 64_000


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

    @classmethod
    async def start(cls, config: Config, clock: Clock, say: Say) -> Self:
        """Look up the configured models, so that a mistake in the settings shows at once."""
        main = main_endpoint(config)
        if not main.model:
            main = replace(main, model=await only_model(main))
        models = cls(config, clock, say, main, await selected_engine(config, say))
        models._check_summariser(await models.options())
        for choice in config.settings.model.fallbacks:  # A missing key should show now.
            chosen_endpoint(config, main, choice)
        await asyncio.to_thread(price, Spend.at(main, "reply", Usage()))  # The first is slow.
        if main.api_mode == APP_SERVER:
            await models.codex.process()
        return models

    async def close(self) -> None:
        await self.codex.close()

    async def options(self, choice: str | None = None) -> AgentOptions:
        """What a chat runs under, given its /model choice."""
        settings = self._config.settings
        endpoint = chosen_endpoint(self._config, self._main, choice) if choice else self._main
        separate = self._summary if self._summary != endpoint else None
        return AgentOptions(
            model=await self._model(endpoint),
            policy=settings.compression,
            summary_model=await self._model(separate) if separate else None,
            cache_ttl=settings.prompt_caching.cache_ttl,
            clock=self._clock,
            recall=settings.memory.recall,
            limits=settings.limits,
            builtin=self.engine.builtin,
        )

    async def _model(self, endpoint: Endpoint) -> Model:
        known = self._models.get(endpoint)
        if known and not known.limits.provisional:
            return known
        async with self._locks[endpoint]:
            known = self._models.get(endpoint)
            if known is None and endpoint.provider == "local":
                window = endpoint.tuning.context_length
                self._models[endpoint] = await asyncio.to_thread(
                    self._load_embedded, endpoint, window
                )
            elif known is None and endpoint.api_mode == APP_SERVER:
                limits = await self._limits(endpoint)
                self._models[endpoint] = codex_model(endpoint, limits, self.codex)
            elif known is None or known.limits.provisional:
                limits = await self._limits(endpoint)
                self._models[endpoint] = Model(endpoint, limits, clock=self._clock)
            return self._models[endpoint]

    async def _limits(self, endpoint: Endpoint) -> ModelLimits:
        """A model's limits. On the main server, an unknown window is `model.context_length`."""
        limits = await discover(endpoint, endpoint.tuning.context_length)
        neighbour = endpoint.base_url == self._main.base_url and endpoint != self._summary
        usual = self._main.tuning.context_length
        if limits.source == "cautious default" and neighbour and usual:
            return replace(limits, window=usual, source="setting")
        return limits

    def _load_embedded(self, endpoint: Endpoint, window: int | None) -> Model:
        """Load a model into this process, or the tiny one if that cannot be done."""
        self._say(f"Loading {endpoint.model}. It is downloaded the first time.")
        try:
            return embedded.load(endpoint, window)
        except embedded.Unavailable as error:
            if endpoint.model == embedded.FALLBACK_MODEL:
                raise ConfigError(f"{error} `threadkeep setup` connects a hosted model.") from error
            self._say(
                f"{error} Using {embedded.FALLBACK_MODEL} instead, which is tiny and cannot call "
                "tools. `threadkeep setup` connects a better model."
            )
        return self._load_embedded(replace(endpoint, model=embedded.FALLBACK_MODEL), window)

    def _check_summariser(self, options: AgentOptions) -> None:
        model = options.summary_model
        allowed = self._config.settings.auxiliary.compression.allow_small_context
        if model and model.limits.window < _MIN_SUMMARISER_WINDOW and not allowed:
            raise ConfigError(
                f"The summary model {model.name} holds {model.limits.window:,} tokens "
                f"({model.limits.source}) and needs {_MIN_SUMMARISER_WINDOW:,}. Choose another, or "
                "under `auxiliary.compression` correct `context_length` or set "
                "`allow_small_context: true`."
            )


async def only_model(endpoint: Endpoint) -> str:
    """The name of the one model that a server offers."""
    names = [str(entry.get("id")) for entry in await served_models(endpoint)]
    if len(names) != 1:
        choices = f" The server offers {', '.join(names[:10])}." if names else ""
        raise ConfigError(f"Set `model.default` to the model's name.{choices}")
    return names[0]
