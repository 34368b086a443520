"""The home directory: where each file lies, and the way to the settings in it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from gateway.config import files
from gateway.config.loading import ConfigLoader
from gateway.config.network import export_network_variables, share_certificates
from gateway.config.problems import ConfigError
from gateway.config.schema import Settings


@dataclass(frozen=True)
class Config:
    """All that a run starts from: the home, its settings, the API keys and any warnings."""

    home: "Home"
    settings: Settings
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)  # By variable name.
    warnings: tuple[str, ...] = ()

    @property
    def database(self) -> Path | str:
        """SQLite's file, or PostgreSQL's address."""
        return self.settings.database.url or self.home.database


@dataclass(frozen=True)
class Home:
    """The folder that holds one installation's settings, database and files."""

    path: Path

    @classmethod
    def find(cls) -> Self:
        """The home that THREADKEEP_HOME names, or ~/.threadkeep."""
        return cls(
            Path(os.environ.get("THREADKEEP_HOME") or "~/.threadkeep").expanduser().absolute()
        )

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def env_file(self) -> Path:
        return self.path / ".env"

    @property
    def database(self) -> Path:
        return self.path / "state.db"

    @property
    def login_file(self) -> Path:
        return self.path / "chatgpt-login.json"

    @property
    def plugins(self) -> Path:
        return self.path / "plugins"

    def engine_storage(self, conversation_id: int) -> Path:
        """The folder in which a plugin engine keeps its data for one conversation."""
        return self.path / "engine-data" / str(conversation_id)

    def turn_lock(self, conversation_id: int) -> Path:
        """The lock file that keeps two processes from running one conversation's turns at once."""
        return self.path / f"conversation-{conversation_id}.lock"

    def workspace(self, conversation_id: int) -> Path:
        """The folder that one conversation's file tools work in."""
        return self.path / "workspaces" / str(conversation_id)

    def find_old_copies(self) -> list[Path]:
        """What upgrades and restores have kept of the earlier data."""
        return [*self.path.glob(f"{self.database.name}.before-*"), *self.path.glob("replaced-*")]

    def create(self) -> None:
        """Make the folder, private to its owner, unless it exists."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"{self.path} cannot be used: {error.strerror}. Point THREADKEEP_HOME at a folder."
            ) from error

    def use_for_tokenizer_cache(self) -> None:
        """Have tiktoken keep its download here, unless it has been given a place.

        It is also told which certificates to trust for that download.
        """
        self.create()
        share_certificates(self.path / "cache")
        if "DATA_GYM_CACHE_DIR" not in os.environ:
            os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(self.path / "cache"))

    @contextmanager
    def lock_for(self, command: str) -> Iterator[None]:
        """Hold the home's lock for a command, or fail if another process holds it.

        Each command has its own lock, so one daemon and one terminal chat can share a home.
        """
        self.use_for_tokenizer_cache()
        try:
            lock = FileLock(self.path / f"{command}.lock").acquire(blocking=False)
        except Timeout:
            raise ConfigError(
                f"Another `threadkeep {command}` is using {self.path}. Stop it, or give this one "
                "its own THREADKEEP_HOME."
            ) from None
        with lock:
            yield

    def load(self) -> Config:
        """Read config.yaml, overridden by .env, overridden by the environment.

        From then on, the proxies and certificates that .env names apply to the whole process.
        """
        loader = ConfigLoader(self.config_file, self.env_file)
        settings, warnings = loader.load_settings()
        export_network_variables(self.read_env(), self.env_file)
        return Config(self, settings, loader.load_keys(), warnings + loader.find_misspellings())

    def read_config(self) -> dict[str, Any]:
        """config.yaml, unchecked, as a mapping that remembers its comments."""
        return files.read_yaml(self.config_file)

    def write_config(self, data: dict[str, Any]) -> None:
        self.create()
        files.write_yaml(self.config_file, data)

    def read_env(self) -> dict[str, str]:
        """The variables in .env, without those of the environment."""
        return files.read_variables(self.env_file)

    def write_env(self, values: Mapping[str, str]) -> None:
        """Set these variables in .env, and keep the rest."""
        self.create()
        files.write_variables(self.env_file, values)
