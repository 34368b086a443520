"""The models' part of `threadkeep doctor`: a trial of the main one, and a word from each other."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.clock import REAL_TIME
from agent.compaction.summary import Summariser
from agent.context.context import Context
from agent.errors import ThreadkeepError
from agent.providers.endpoint import Endpoint
from agent.providers.pricing import Cost, Spend, cost_of
from agent.providers.servers import PROVIDERS, provider_name
from agent.providers.wire import Usage
from agent.session.transcript import MemoryTranscript
from gateway.cli.checklist import Checklist
from gateway.config.home import Config
from gateway.config.models import AuxiliarySettings
from gateway.conversation.conversation import SYSTEM
from gateway.models.choices import SAY_OK
from gateway.models.costs import describe_origin, describe_rates, describe_total
from gateway.models.describe import describe_limits, pluralise, price_warning
from gateway.models.endpoints import chosen_endpoint, main_endpoint
from gateway.models.registry import ModelRegistry
from gateway.models.trial import Finding, Trial, time_limit
from gateway.plugins.engines import selected_engine


async def check_models(config: Config, checklist: Checklist) -> None:
    """Try every model that the settings name, and say what that has cost."""
    transcript = MemoryTranscript([])
    try:
        await _check_main(config, checklist, transcript)
    except ThreadkeepError as error:
        checklist.fail("Model and window", str(error))
    for choice, part in _other_models(config).items():
        try:
            await _check_other(config, checklist, transcript, choice, part)
        except ThreadkeepError as error:
            checklist.fail(part, str(error))
    if transcript.spent:
        checklist.confirm("Cost of this check", _describe_spending(config, transcript.spent))


def _say(line: str) -> None:
    print(f"! {line}", flush=True)


# The main model


async def _check_main(config: Config, checklist: Checklist, transcript: MemoryTranscript) -> None:
    models = await ModelRegistry.start(_without_other_models(config), REAL_TIME, _say)
    try:
        options = await models.options()
        with TemporaryDirectory() as workspace:
            trial = Trial(transcript, options, models.codex, Path(workspace))
            reply = await trial.try_reply()
            # Measured with a chat's own prompt, and after what the reply has shown of the limits.
            context = Context(MemoryTranscript([SYSTEM]), options)
            checklist.confirm("Model and window", "; ".join(describe_limits(context)))
            _report(checklist, "Reply", reply)
            _report(checklist, "Tools", await trial.try_tools())
            _report(checklist, "Summary", await trial.try_summary())
    finally:
        await models.close()
    for notice in trial.notices:
        checklist.warn("Notice", notice)
    if warning := price_warning(context):
        checklist.warn("Price", warning)
    else:
        checklist.confirm("Price", _describe_price(config, options.model.endpoint))


def _without_other_models(config: Config) -> Config:
    """The settings of the main and the summary model alone, as a mistake in any stops a start."""
    settings = config.settings
    names = (settings.model.default, settings.auxiliary.compression.model)
    needed = {name.lower() for name in names if name}
    only_needed = {
        "model": settings.model.model_copy(update={"fallbacks": []}),
        "models": {name: entry for name, entry in settings.models.items() if name in needed},
    }
    return replace(config, settings=settings.model_copy(update=only_needed))


def _report(checklist: Checklist, part: str, finding: Finding) -> None:
    show = {"works": checklist.confirm, "lacking": checklist.warn, "broken": checklist.fail}
    show[finding.verdict](part, finding.text)


# The others


def _other_models(config: Config) -> dict[str, str]:
    """What to call each fallback and named model, by its choice. One that is both comes once."""
    settings = config.settings
    parts = {choice: f"Fallback {choice}" for choice in settings.model.fallbacks}
    covered = {choice.lower() for choice in [*parts, settings.model.default or ""]}
    return parts | {name: f"Named model {name}" for name in settings.models if name not in covered}


async def _check_other(
    config: Config, checklist: Checklist, payer: MemoryTranscript, choice: str, part: str
) -> None:
    """Have one model answer, in a registry of its own, where no other's fault can stop it."""
    endpoint = _find_endpoint(config, choice)
    if endpoint is None:
        checklist.warn(part, "not tried, as it shares the main model's settings. Mend those first.")
        return
    alone = config.settings.model_copy(update={"auxiliary": AuxiliarySettings()})
    engine = await selected_engine(config, lambda line: None)
    models = ModelRegistry(replace(config, settings=alone), REAL_TIME, _say, endpoint, engine)
    try:
        model = (await models.options()).model
        async with time_limit(model.endpoint):
            await Summariser(model, payer=payer).ask(model, SAY_OK, "reply")
    finally:
        await models.close()
    checklist.confirm(part, f"{model.name} ({model.endpoint.server.name}) answers")
    for notice in dict.fromkeys(model.notices.values()):
        checklist.warn(part, notice)


def _find_endpoint(config: Config, choice: str) -> Endpoint | None:
    """The choice's endpoint, or None if it is on the main server and that has a mistake."""
    main = None
    with suppress(ThreadkeepError):
        main = main_endpoint(config)
    prefix, colon, _ = choice.partition(":")
    names_provider = bool(colon) and provider_name(prefix) in PROVIDERS
    if not (main or names_provider or choice.lower() in config.settings.models):
        return None
    return chosen_endpoint(config, main or Endpoint.of("local"), choice)


# Money


def _cost(config: Config, spend: Spend) -> Cost:
    return cost_of(spend, REAL_TIME.now(), config.settings.limits.unlisted_price)


def _describe_price(config: Config, endpoint: Endpoint) -> str:
    source = _cost(config, Spend.at(endpoint, "reply", Usage())).source
    if source.kind == "free":
        return f"nothing, {describe_origin(source)}"
    if source.kind == "unknown":
        return "not listed, so the caps count nothing. If it has one, set `model.prices`"
    return describe_rates(source)


def _describe_spending(config: Config, spent: list[Spend]) -> str:
    tokens = sum(each.usage.prompt_tokens + each.usage.completion_tokens for each in spent)
    total = describe_total([(each.model, _cost(config, each)) for each in spent])
    return f"{pluralise(tokens, 'token')} in {pluralise(len(spent), 'call')}; {total}"
