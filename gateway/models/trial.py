"""A short, real conversation that shows what a model can do. It is held in memory only."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from agent.codex.agent import CodexAgent
from agent.codex.process import CodexSupervisor
from agent.compaction.budget import compute_budget
from agent.compaction.job import CompactionJob
from agent.compaction.summary import Summariser, SummaryFailed
from agent.context.options import AgentOptions
from agent.errors import ThreadkeepError
from agent.events import Compacted, Failed, Finished, Notice, Retrying, Said
from agent.interface import Agent
from agent.loop import LoopAgent
from agent.messages import Message
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.errors import OUTAGES, ErrorKind, ProviderError
from agent.providers.model import Model
from agent.providers.workarounds import NO_TOOLS
from agent.session.loop_guard import TurnLimits
from agent.session.transcript import MemoryTranscript
from agent.tools.registry import Tool, ToolError, ToolResult, tool
from gateway.models.choices import SAY_OK

Verdict = Literal["works", "lacking", "broken"]

_HOSTED_TIMEOUT = 90
_SELF_HOSTED_TIMEOUT = 600  # It may have to load the model, and may run it on a CPU.
_SUMMARY_TIMEOUT = 90  # A small model may ramble for many minutes.
_MAX_RETRY_SECONDS = 4  # Of waiting, in one turn.
_MAX_STEPS = 3
_SUMMARY_TOKENS = 400

_SYSTEM = "You are an assistant. Answer in a few words."
_ASK_FOR_CODE = "Call the door_code tool, and then tell me the code that it gives."
_BOOKING = "7305"
_TO_SUMMARISE: list[Message] = [
    {"role": "user", "content": "I am planning a trip to Lisbon in May. I only travel by train."},
    {"role": "assistant", "content": "Then take the train from Porto. Have you booked a hotel?"},
    {"role": "user", "content": f"Yes. Remember its booking number, {_BOOKING}: I will need it."},
    {"role": "assistant", "content": "Noted. The next step is to buy the train tickets."},
]
_TOOLS_CURE = "Choose a model that is made for tools, or set `model.tools: false`."
_SUMMARY_CURE = "Name a stronger or faster model for summaries in `auxiliary.compression.model`."


@dataclass(frozen=True)
class Finding:
    """How a model did at one thing. A bot still works with what is `lacking`."""

    verdict: Verdict
    text: str


class Trial:
    """One conversation, run by the same agent as a chat's, with a short prompt and one tool.

    `transcript` is empty at first, and is told what each call costs. `workspace` is for Codex.
    """

    def __init__(
        self,
        transcript: MemoryTranscript,
        options: AgentOptions,
        codex: CodexSupervisor,
        workspace: Path,
    ) -> None:
        self._transcript = transcript
        self._options = replace(options, limits=TurnLimits(steps_per_turn=_MAX_STEPS))
        self._model = options.model
        self._code = str(100_000 + secrets.randbelow(900_000))
        self._tool_ran = False
        self._told: list[str] = []
        transcript.messages.append({"role": "system", "content": _SYSTEM, "id": 0})
        tools = [self._make_tool()]
        self._agent: Agent
        if self._model.endpoint.api_mode == APP_SERVER:
            self._agent = CodexAgent(transcript, self._options, tools, codex, workspace, _decline)
        else:
            self._agent = LoopAgent(transcript, self._options, tools)

    @property
    def notices(self) -> list[str]:
        """All that a chat would have been told, but for what `try_tools` has reported."""
        return [text for text in self._all_notices() if text != self._no_tools_notice]

    def _all_notices(self) -> list[str]:
        """Those that were told, which may go on to give a cause, and then any others."""
        models = filter(None, [self._model, self._options.summary_model])
        known = [text for model in models for text in model.notices.values()]
        untold = [text for text in known if not any(text in told for told in self._told)]
        return list(dict.fromkeys([*self._told, *untold]))

    @property
    def _no_tools_notice(self) -> str:
        known = self._model.notices.get(f"{self._model.name} {NO_TOOLS}")
        return next((text for text in self._all_notices() if known and known in text), "")

    async def try_reply(self) -> Finding:
        """Ask for a few words. Without those nothing else is worth trying, so failure is raised."""
        started = time.monotonic()
        text = await self._say("Say OK.")
        if self._transcript.messages[-1].get("origin") == "note":  # Code has had to write it.
            raise ThreadkeepError(
                f"{self._model.name} gave no answer. {text} Check its settings, or choose another."
            )
        return Finding("works", f"it answered in {time.monotonic() - started:.1f} s")

    async def try_tools(self) -> Finding:
        """Ask for a number that only the tool knows."""
        name = self._model.name
        if not self._model.endpoint.tuning.tools:
            return Finding("works", "switched off by `tools: false`, so it only chats")
        try:
            answer = await self._say(_ASK_FOR_CODE) if self._model.takes_tools else ""
        except ProviderError as error:
            cure = "" if error.kind in OUTAGES else f" {_TOOLS_CURE}"
            return Finding("broken", f"a turn with a tool call failed. {error}{cure}")
        if not self._model.takes_tools:
            return Finding("lacking", f"{self._no_tools_notice} {_TOOLS_CURE}")
        if not self._tool_ran:
            problem = "did not call a tool when asked to, so search, files and reminders may fail"
        elif self._code not in answer.replace(",", "").replace(" ", ""):
            problem = "called a tool, but did not repeat its result"
        else:
            return Finding("works", "it called a tool and repeated the result")
        return Finding("lacking", f"{name} {problem}. {_TOOLS_CURE}")

    async def try_summary(self) -> Finding:
        """Have four messages summarised by the model that writes this chat's summaries."""
        model = self._options.summary_model or self._model
        try:
            if self._agent.scheduler is None and not self._options.summary_model:
                return await self._try_codex_compaction()
            summary = await self._summarise(model)
        except (SummaryFailed, ProviderError) as error:
            if isinstance(error, SummaryFailed) and not isinstance(error.__cause__, ProviderError):
                return Finding("lacking", self._describe_no_summary(model, str(error)))
            section = " Its settings are under `auxiliary.compression`."
            where = section if self._options.summary_model else ""
            return Finding("broken", f"the request to {model.name} failed. {error}{where}")
        if _BOOKING not in summary:
            problem = "left out a number that it was asked to remember, so chats may lose facts"
            return Finding("lacking", f"{model.name} wrote one, but {problem}. {_SUMMARY_CURE}")
        return Finding("works", f"{model.name} wrote one, and kept what mattered")

    def _describe_no_summary(self, model: Model, cause: str) -> str:
        if self._options.summary_model:
            outcome = f"{self._model.name} will be asked each time that it fails"
        else:
            outcome = "a long chat may be cut down to excerpts"
        return f"{model.name} wrote no usable one ({cause}), so {outcome}. {_SUMMARY_CURE}"

    async def _summarise(self, model: Model) -> str:
        """The model's summary. No other stands in for it, as that would hide its failure."""
        budget = compute_budget(self._options.policy, model.name, model.limits.window)
        budget = replace(budget, summary_ceiling=min(budget.summary_ceiling, _SUMMARY_TOKENS))
        job = CompactionJob(_TO_SUMMARISE, budget)
        summariser = Summariser(model, payer=self._transcript)
        try:
            async with asyncio.timeout(_SUMMARY_TIMEOUT):
                return await summariser.summarise(_TO_SUMMARISE, "", job)
        except TimeoutError:
            await _wait_until_idle(model)
            raise SummaryFailed(f"it was not done after {_SUMMARY_TIMEOUT} s") from None

    async def _try_codex_compaction(self) -> Finding:
        async with time_limit(self._model.endpoint):
            outcome = await self._agent.compact()
        if isinstance(outcome, Compacted):
            return Finding("works", "Codex compacted the conversation itself")
        verdict: Verdict = "broken" if isinstance(outcome, Failed) else "lacking"
        return Finding(verdict, f"Codex did not compact the conversation. {outcome.reason}")

    async def _say(self, text: str) -> str:
        """Run one turn, and return all that was said in it. It gives up on an outage early."""
        await self._transcript.append({"role": "user", "content": text})
        said = []
        waited = 0.0
        async with time_limit(self._model.endpoint), aclosing(self._agent.run_turn()) as events:
            async for event in events:
                match event:
                    case Retrying():
                        waited += max(event.delay, 1)  # Codex does not say how long it waits.
                        if waited > _MAX_RETRY_SECONDS:
                            raise ProviderError(ErrorKind.TRANSIENT, event.reason)
                    case Notice():
                        self._told.append(event.text)
                    case Said():
                        said.append(event.text)
                    case Finished():
                        said.append(event.text)
                        await self._transcript.append(event.message)
        return "\n".join(said)

    def _make_tool(self) -> Tool:
        @tool
        async def door_code() -> ToolResult:
            """Get today's code for the door."""
            self._tool_ran = True
            return ToolResult(f"The code is {self._code}.")

        return door_code


@asynccontextmanager
async def time_limit(endpoint: Endpoint) -> AsyncIterator[None]:
    """Raise an error if the block takes longer than a short answer from that model should."""
    is_own = endpoint.server.self_hosted or endpoint.api_mode == "embedded"
    seconds = _SELF_HOSTED_TIMEOUT if is_own else _HOSTED_TIMEOUT
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ProviderError(
            ErrorKind.TRANSIENT,
            f"{endpoint.model} did not answer within {seconds} s. Check its server, lower its "
            "`reasoning_effort`, or choose a faster model.",
        ) from None


async def _wait_until_idle(model: Model) -> None:
    """Wait for the embedded model to leave a reply that has been abandoned.

    Exiting before that aborts the process. It takes requests in turn, so one more shows when.
    """
    if model.endpoint.api_mode == "embedded":
        await model.complete(replace(SAY_OK, max_tokens=1))


async def _decline(question: str) -> None:
    raise ToolError("This is only a check, so nothing may run.")
