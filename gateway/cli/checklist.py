"""The lines that `threadkeep doctor` prints."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from agent.errors import ThreadkeepError
from agent.redaction import hide_known
from agent.tools.registry import ToolError
from gateway.platforms.base import TryLater, Undeliverable

_CHECK_TIMEOUT = 1_800  # Long enough to rebuild a large index.


@dataclass
class Checklist:
    """Prints a line for each part that is checked, and remembers whether any has failed."""

    sound: bool = True

    async def check(self, part: str, attempt: Awaitable[str]) -> bool:
        """Print what an attempt reports, or why it failed. Return whether it worked."""
        try:
            report = await asyncio.wait_for(attempt, _CHECK_TIMEOUT)
        except (TryLater, Undeliverable, TimeoutError) as error:
            return self.fail(
                part, f"it cannot be reached ({error}). Check the network and its `base_url`."
            )
        except (ThreadkeepError, ToolError) as error:
            return self.fail(part, str(error))
        return self.confirm(part, report)

    def confirm(self, part: str, report: str) -> bool:
        print(f"✓ {part}: {hide_known(report)}", flush=True)
        return True

    def warn(self, part: str, shortcoming: str) -> None:
        """Print something that the bot can work in spite of. It leaves the exit code alone."""
        print(f"! {part}: {hide_known(shortcoming)}", flush=True)

    def fail(self, part: str, problem: str) -> bool:
        print(f"✗ {part}: {hide_known(problem)}", flush=True)
        self.sound = False
        return False
