"""/model and /reasoning: which model answers in this chat, and how hard it thinks."""

from contextlib import suppress

from agent.context.context import Context
from agent.errors import ThreadkeepError
from agent.providers.listing import MAX_NAME_CHARS
from agent.providers.model import Model
from agent.providers.tuning import EFFORTS
from gateway.commands.invocation import Invocation
from gateway.config.home import Config
from gateway.config.models import parse_effort
from gateway.envelopes import Button, Post
from gateway.models.choices import DEFAULT, as_button, from_short_name, list_choices
from gateway.models.describe import describe_model, describe_rereading, trigger_notices
from gateway.models.registry import ModelRegistry
from gateway.store.sessions import ModelChoice

_HINT = "Switch with /model <name> or /model <provider>:<name>; /model default goes back."


async def model(invocation: Invocation, config: Config, models: ModelRegistry) -> str | Post:
    choice: str | None = invocation.argument.strip("`\"'<>")
    if choice and choice.startswith("#"):
        choice = from_short_name(choice, await list_choices(config.settings, await models.main()))
    if not choice or len(choice.split()) != 1 or len(choice) > MAX_NAME_CHARS:
        return await _offer_models(invocation, config, models)
    is_default = choice.lower() == DEFAULT
    doubt = "" if is_default else await models.check(choice, invocation.transcript)
    context = (await invocation.conversation.switch_model(None if is_default else choice)).context
    notices = filter(
        None, [doubt, *trigger_notices(context, config), *_warn_of_compaction(context)]
    )
    return "\n".join([*describe_model(context), *notices, await describe_rereading(context)])


async def _offer_models(invocation: Invocation, config: Config, models: ModelRegistry) -> Post:
    lines = []
    with suppress(ThreadkeepError):  # A model that cannot be used is a reason to choose another.
        lines = describe_model(await invocation.context())
    main = await models.main()
    current = invocation.conversation.choice.model or DEFAULT
    buttons = [
        as_button(
            choice, f"{main.model} (default)" if choice == DEFAULT else choice, choice == current
        )
        for choice in await list_choices(config.settings, main)
    ]
    if invocation.argument:
        lines.insert(0, "That is no model's name, so nothing has changed.")
    return Post("\n".join([*lines, _HINT]), buttons=tuple(buttons))


def _warn_of_compaction(context: Context) -> list[str]:
    if context.tokens < context.budget.trigger or not context.options.policy.enabled:
        return []
    return [
        "The conversation is past this model's trigger, so your next message will compact it. "
        "Switch back before that to keep it whole."
    ]


async def reasoning(invocation: Invocation) -> str | Post:
    conversation = invocation.conversation
    wanted = parse_effort(invocation.argument)
    if wanted == DEFAULT:
        await conversation.choose_effort(None)
    elif wanted in EFFORTS:
        await conversation.choose_effort(wanted)
    described = _describe_effort((await invocation.context()).options.model, conversation.choice)
    if wanted in (DEFAULT, *EFFORTS):
        return described
    opening = "That is no level of reasoning. " if wanted else ""
    hint = f"Change it with /reasoning and one of {', '.join(EFFORTS)} or default."
    return Post(f"{opening}{described}\n{hint}", buttons=_effort_buttons(conversation.choice))


def _effort_buttons(choice: ModelChoice) -> tuple[Button, ...]:
    current = choice.reasoning_effort or DEFAULT
    return tuple(
        (f"✓ {level}" if level == current else level, f"/reasoning {level}")
        for level in (DEFAULT, *EFFORTS)
    )


def _describe_effort(model: Model, choice: ModelChoice) -> str:
    effort = model.endpoint.tuning.reasoning_effort
    if effort is None:
        return "Reasoning: left to the model."
    source = "for this chat" if choice.reasoning_effort else "from the settings"
    refusal = f" {model.name} refuses it, so it is not sent." if model.refuses_effort else ""
    return f"Reasoning: {effort}, {source}.{refusal}"
