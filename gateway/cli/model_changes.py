"""The changes that `threadkeep setup` makes to the `model` section: tried first, then saved."""

from dataclasses import dataclass, field, replace

from agent.providers.endpoint import Endpoint
from gateway.cli.prompts import save_variables
from gateway.config.editing import is_written, set_setting
from gateway.config.home import Config
from gateway.config.models import ModelSettings
from gateway.config.problems import ConfigError
from gateway.config.references import References, variables_in
from gateway.models.endpoints import main_endpoint

# The settings that mean nothing at another provider, or must not be sent to one.
_OF_ONE_PROVIDER = (
    "default",
    "base_url",
    "api_key",
    "api_mode",
    "workspace_id",
    "extra_headers",
    "extra_body",
    "prices",
    "context_length",
)


@dataclass
class ModelChanges:
    """Answers that are to be written, and settings that are to be removed.

    Loaded values are only ever read, so a `${NAME}` in the file stays as it is written.
    """

    config: Config
    answers: dict[str, str] = field(default_factory=dict, repr=False)  # By setting.
    dropped: set[str] = field(default_factory=set)

    def leave_provider(self) -> None:
        self.dropped.update(_OF_ONE_PROVIDER)

    def kept(self, name: str) -> str:
        """A setting that stays, as config.yaml has it. Empty if it is unset or dropped."""
        if name in self.dropped or not getattr(self.config.settings.model, name):
            return ""
        section = self.config.home.read_config().get("model")
        return str(section.get(name) or "") if isinstance(section, dict) else ""

    def endpoint(self) -> Endpoint:
        """The endpoint that the settings would lead to with these changes."""
        references = References(self.config.home.read_env())
        answers = references.fill(self.answers, ("model",))
        if references.missing:
            raise ConfigError(" ".join(references.missing))
        kept = self.config.settings.model.model_dump(exclude_defaults=True, exclude=self.dropped)
        model = ModelSettings.model_validate(kept | answers)
        settings = self.config.settings.model_copy(update={"model": model})
        return main_endpoint(replace(self.config, settings=settings))

    def save(self, key_variable: str) -> None:
        """Write the changes. A key goes to .env if its provider has a variable for it."""
        home = self.config.home
        written = home.read_config()
        answers = dict(self.answers)
        removed = [
            f"model.{name}"
            for name in sorted(self.dropped - answers.keys())
            if is_written(f"model.{name}", written)
        ]
        if key_variable and "api_key" in answers and not variables_in(answers["api_key"]):
            save_variables(home, {key_variable: answers.pop("api_key")})
            if is_written("model.api_key", written):  # It would take precedence.
                removed.append("model.api_key")
        for name in removed:
            set_setting(home, name, "null")
        for name, answer in answers.items():
            set_setting(home, f"model.{name}", answer)
        if removed:
            print(f"Removed, as they no longer apply: {', '.join(removed)}.")
