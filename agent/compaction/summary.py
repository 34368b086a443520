"""Phase 3: have a model write the summary, or bring the previous one up to date."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.compaction import prompts
from agent.compaction.boundaries import Plan
from agent.compaction.job import CompactionJob
from agent.messages import Message, full_text, note
from agent.providers.errors import ErrorKind, ProviderError
from agent.providers.model import Model
from agent.providers.pricing import Payer, Purpose, Spend
from agent.providers.wire import Reply, Request
from agent.redaction import redact

_HEADING = re.compile(r"^\s*(#{1,4} |\*\*)\S", re.MULTILINE)
_ACTIVE_TASK = re.compile(r"^## Active Task\b.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)
_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_SHORTEST_PROSE = 200
_REASONING_TOKENS = 4_000
_FILL = 0.75  # The summariser's tokenizer is not ours.
_LEAST_CHUNK = 100
_OUTAGES = (ErrorKind.TRANSIENT, ErrorKind.AUTH, ErrorKind.QUOTA, ErrorKind.NOT_FOUND)
_QUOTED = 120
_PATIENCE = 5  # Seconds spent on a failing server before the back-off takes over.


class SummaryFailed(Exception):
    def __init__(self, cause: str | ProviderError) -> None:
        super().__init__(str(cause))
        error = cause if isinstance(cause, ProviderError) else None
        # Whether asking the same model with less to read might work.
        self.fixable = error is None or error.kind is ErrorKind.OVERFLOW
        self.outage = error is not None and error.kind in _OUTAGES
        self.retry_after = error.retry_after if error else None


@dataclass(frozen=True)
class Summariser:
    main: Model
    separate: Model | None = None
    payer: Payer | None = None

    @property
    def model(self) -> Model:
        return self.separate or self.main

    async def ask(self, model: Model, request: Request, purpose: Purpose = "summary") -> Reply:
        if self.payer:
            await self.payer.permit_call()
        reply = await model.complete(request)
        if self.payer:
            self.payer.record(Spend.at(model.endpoint, purpose, reply.usage, request.cache_ttl))
        return reply

    async def summarise_from_cache(self, plan: Plan, job: CompactionJob) -> str | None:
        """Ask within the live request, which the server has cached. None if that is no good."""
        if job.live is None or self.separate or not plan.middle:
            return None
        tokens = job.budget.summary_tokens(job.weigh(job.messages) - job.weigh(plan.tail))
        attempt = _Attempt(self, self.main, job.budget.limit, job, tokens)
        parts = [
            prompts.FROM_CACHE.format(span=_name_span(plan)),
            prompts.SECTIONS,
            prompts.UPDATE if plan.previous["body"] else "",
        ]
        instruction = note("user", attempt.instruction(*parts))
        if job.tokens + job.size(instruction) + attempt.cap > job.budget.limit:
            return None
        messages = [*job.live.messages, instruction]
        try:
            return await attempt.ask(replace(job.live, messages=messages, compact_at=None))
        except SummaryFailed as failure:
            if failure.outage:
                raise
            return None

    async def summarise(self, span: Sequence[Message], previous: str, job: CompactionJob) -> str:
        """Two attempts at most, and the second differs from the first."""
        text = await asyncio.to_thread(lambda: redact("\n\n".join(map(render, span))))
        tokens = job.budget.summary_tokens(job.tokens_of(text) + job.tokens_of(previous))
        # The budget knows if the main model has turned out to hold less than it claimed.
        attempt = main = _Attempt(self, self.main, job.budget.limit, job, tokens)
        if self.separate:
            attempt = _Attempt(self, self.separate, self.separate.limits.window, job, tokens)
        try:
            return await attempt.run(text, previous)
        except SummaryFailed as failure:
            if not (self.separate or failure.fixable):
                raise
            return await replace(main, retry=failure.fixable).run(text, previous)


def _name_span(plan: Plan) -> str:
    last = next((m for m in reversed(plan.middle) if m["role"] != "tool"), plan.middle[-1])
    opening = " ".join(redact(full_text(last)).split())[:_QUOTED]
    start = "its last compaction record" if plan.old_summary else "its beginning"
    return f"from {start} up to and including the {last['role']} message that opens «{opening}»"


def render(message: Message) -> str:
    role = "tool result" if message["role"] == "tool" else message["role"]
    return " ".join(filter(None, [f"{role.upper()}:", message.get("header"), full_text(message)]))


@dataclass(frozen=True)
class _Attempt:
    """A retry reads less at once, asks for less and allows a longer answer."""

    summariser: Summariser
    model: Model
    window: int
    job: CompactionJob
    tokens: int
    retry: bool = False

    @property
    def wanted(self) -> int:
        tokens = min(self.tokens, self.window // 8)
        return tokens * 2 // 3 if self.retry else tokens

    @property
    def cap(self) -> int:
        cap = min(2 * self.tokens + _REASONING_TOKENS, self.window // 6)
        return cap * 3 // 2 if self.retry else cap

    async def run(self, text: str, notes: str) -> str:
        """Fold the text into the notes, in as many chunks as the model's window needs."""
        while True:
            room = self._room(notes)
            chunk = await asyncio.to_thread(self._next_chunk, text, room)
            notes, text = await self.ask(self._request(chunk, notes)), text[len(chunk) :]
            if not text:
                return notes

    def _room(self, notes: str) -> int:
        prompt = self.job.weigh(self._request("", notes).messages)
        room = int((self.window - self.cap) * _FILL) - prompt
        if room < _LEAST_CHUNK:
            raise SummaryFailed(f"{self.model.name}'s window is too small to summarise in")
        return room // 2 if self.retry else room

    def _next_chunk(self, text: str, room: int) -> str:
        chunk = text[: room * 8]
        while (tokens := self.job.tokens_of(chunk)) > room:
            end = int(len(chunk) * room / tokens)
            between_messages = chunk.rfind("\n\n", end // 2, end)
            chunk = chunk[: end if between_messages < 0 else between_messages]
        return chunk

    def _request(self, chunk: str, notes: str) -> Request:
        asked = self.instruction(
            notes and f"<earlier-notes>\n{notes}\n</earlier-notes>",
            f"<transcript>\n{chunk}\n</transcript>",
            prompts.UPDATE if notes else "Summarise this transcript as notes.",
        )
        system = f"{prompts.SUMMARISE}\n\n{prompts.SECTIONS}"
        return Request([note("system", system), note("user", asked)])

    def instruction(self, *opening: str) -> str:
        parts = [
            *opening,
            self.job.focus and f"Give most of the space to this topic: {redact(self.job.focus)}",
            f"Use at most {self.wanted} tokens. Reply with the notes alone, from ## Goal on.",
        ]
        return "\n\n".join(filter(None, parts))

    async def ask(self, request: Request) -> str:
        request = replace(request, max_tokens=self.cap, retry_seconds=_PATIENCE)
        try:
            return self._accept(await self.summariser.ask(self.model, request))
        except ProviderError as error:
            raise SummaryFailed(error) from error

    def _accept(self, reply: Reply) -> str:
        text = _ACTIVE_TASK.sub("", _THINKING.sub("", reply.text)).strip()
        if reply.calls:
            raise SummaryFailed("the model called a tool instead")
        if reply.stop != "end":
            raise SummaryFailed(
                f"the summary was {'cut off' if reply.stop == 'length' else 'refused'}"
            )
        if not text:
            raise SummaryFailed("the summary was empty")
        # Plain prose from a weak model is still better than a digest; a one-line excuse is not.
        if not _HEADING.search(text) and not (self.retry and len(text) >= _SHORTEST_PROSE):
            raise SummaryFailed("the model did not write a summary")
        return redact(text)
