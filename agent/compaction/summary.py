"""Phase 3: have a model write the summary, or bring the previous one up to date."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

import regex  # Unlike `re`, it releases the GIL while it searches.

from agent.compaction import prompts
from agent.compaction.boundaries import Plan
from agent.compaction.job import CompactionJob
from agent.messages import Message, full_text, note
from agent.offload import offload
from agent.providers.errors import OUTAGES, ErrorKind, ProviderError
from agent.providers.inline_thinking import blank_code
from agent.providers.model import Model
from agent.providers.pricing import Payer, Purpose, Spend
from agent.providers.tuning import HIGH_EFFORTS
from agent.providers.wire import Reply, Request
from agent.redaction import redact

_HEADING = regex.compile(r"^[ \t]*+(#{1,4} |\*\*)\S", regex.MULTILINE)
_ACTIVE_TASK = regex.compile(r"^## Active Task\b.*?(?=^## |\Z)", regex.MULTILINE | regex.DOTALL)
_TRANSCRIPT_TAG = regex.compile(r"^<transcript>$", regex.MULTILINE)
# Lines that tell nothing of a conversation: those of the blank form, and the tags round the notes.
_FORM_LINES = {*prompts.SECTIONS.splitlines(), "<earlier-notes>", "</earlier-notes>"}
_ASK_FOR_PARAGRAPH = (
    "Summarise {what} in one paragraph: what the user wants, what was decided, and the exact "
    "names, dates and numbers."
)
_MIN_PROSE_CHARS = 200  # For a summary that has no headings.
_REASONING_TOKENS = 4_000  # Added to the output limit, which a model's thinking counts against.
_MAX_INPUT_SHARE = 0.75  # Of the room in the window, as the summariser's tokenizer is not ours.
_MIN_CHUNK_TOKENS = 100
_MAX_QUOTED_CHARS = 120
_RETRY_TIMEOUT = 5  # Seconds spent retrying a failing server before the back-off takes over.


class SummaryFailed(Exception):
    """No usable summary came back: the provider failed, or the answer was no summary."""

    def __init__(self, cause: str | ProviderError) -> None:
        super().__init__(str(cause))
        error = cause if isinstance(cause, ProviderError) else None
        # Whether asking the same model with less to read might work.
        self.fixable = error is None or error.kind is ErrorKind.OVERFLOW
        # Whether the model is out of reach, so that no other request to it would work either.
        self.outage = error is not None and error.kind in OUTAGES
        self.retry_after = error.retry_after if error else None


class _RequestCopied(SummaryFailed):
    """The answer repeats the blank form or the transcript, as that of a very small model does."""


@dataclass(frozen=True)
class Summariser:
    """Asks a model for summaries: the `separate` one if there is one, and otherwise the chat's.

    The `payer` may refuse each call, and is told what it cost.
    """

    main: Model
    separate: Model | None = None
    payer: Payer | None = None

    @property
    def model(self) -> Model:
        return self.separate or self.main

    async def ask(self, model: Model, request: Request, purpose: Purpose = "summary") -> Reply:
        """Make one model call, with the payer's permission and on its account.

        A high effort that was set for chatting would use up the small limit of a request like
        these on thinking, so it is not sent. The chat's own request keeps it, and so its cache.
        """
        effort = model.endpoint.tuning.reasoning_effort
        if model is self.main and effort in HIGH_EFFORTS and not request.session:
            model = model.with_effort(None)
        if self.payer:
            await self.payer.permit_call()
        reply = await model.complete(request)
        if self.payer:
            self.payer.record(Spend.at(model.endpoint, purpose, reply.usage, request.cache_ttl))
        return reply

    async def summarise_from_cache(self, plan: Plan, job: CompactionJob) -> str | None:
        """Ask for the summary by adding one instruction to the live request, which is cached.

        Return None if that cannot be done or gives no summary; `summarise` is then the way. Only an
        outage raises `SummaryFailed`.
        """
        if job.live is None or self.separate or not plan.middle:
            return None
        prepared = await asyncio.to_thread(self._add_instruction, job.live, plan, job)
        if prepared is None:
            return None
        attempt, request = prepared
        try:
            return await attempt.ask(request)
        except SummaryFailed as failure:
            if failure.outage:
                raise
            return None

    def _add_instruction(
        self, live: Request, plan: Plan, job: CompactionJob
    ) -> "tuple[_Attempt, Request] | None":
        """The live request with the instruction at its end, or None if the answer would not fit."""
        tokens = job.budget.summary_tokens(
            job.size_of_all(job.messages) - job.size_of_all(plan.tail)
        )
        attempt = _Attempt(self, self.main, job.budget.limit, job, tokens)
        parts = [
            prompts.FROM_CACHE.format(span=_describe_span(plan)),
            prompts.SECTIONS,
            prompts.UPDATE if plan.previous["body"] else "",
        ]
        instruction = note("user", attempt.instruction(*parts))
        if job.tokens + job.size(instruction) + attempt.max_tokens > job.budget.limit:
            return None
        return attempt, replace(live, messages=[*live.messages, instruction], compact_at=None)

    async def summarise(self, span: Sequence[Message], previous: str, job: CompactionJob) -> str:
        """Summarise `span` in requests of its own, as an update to the `previous` summary.

        A failure gets one retry, which always differs from the first attempt: it goes to the main
        model if a separate one failed, and reads less at once if the size or the answer was at
        fault. If neither applies, or the retry fails too, this raises `SummaryFailed`.
        """
        text = await asyncio.to_thread(lambda: redact("\n\n".join(map(render_message, span))))
        source = await asyncio.to_thread(lambda: job.tokens_of(text) + job.tokens_of(previous))
        tokens = job.budget.summary_tokens(source)
        # The budget knows if the main model has turned out to hold less than it claimed.
        on_main = _Attempt(self, self.main, job.budget.limit, job, tokens)
        if self.separate:
            first = _Attempt(self, self.separate, self.separate.limits.window, job, tokens)
        else:
            first = on_main
        try:
            return await first.run(text, previous)
        except SummaryFailed as failure:
            if not (self.separate or failure.fixable):
                raise
            return await replace(on_main, cautious=failure.fixable).run(text, previous)


def _describe_span(plan: Plan) -> str:
    """Say where the middle starts and ends, for a model that sees the whole live request."""
    last = next((m for m in reversed(plan.middle) if m["role"] != "tool"), plan.middle[-1])
    opening = " ".join(redact(full_text(last)).split())[:_MAX_QUOTED_CHARS]
    start = "its last compaction record" if plan.old_summary else "its beginning"
    return f"from {start} up to and including the {last['role']} message that opens «{opening}»"


def render_message(message: Message) -> str:
    """A message as it stands in the transcript that a summariser reads."""
    role = "tool result" if message["role"] == "tool" else message["role"]
    return " ".join(filter(None, [f"{role.upper()}:", message.get("header"), full_text(message)]))


@dataclass(frozen=True)
class _Attempt:
    """One try at a summary of about `tokens` tokens, on one model, in as many calls as it takes.

    A `cautious` one is the retry after an overflow or a bad answer. It reads half as much at once,
    asks for a shorter summary, allows a longer answer and accepts plain prose.

    A `plain` one is for a model that copies the form instead of filling it in. It shows no form,
    and asks for a paragraph.
    """

    summariser: Summariser
    model: Model
    window: int
    job: CompactionJob
    tokens: int
    cautious: bool = False
    plain: bool = False

    @property
    def asked_tokens(self) -> int:
        """The length that the instruction asks for."""
        tokens = min(self.tokens, self.window // 8)
        return tokens * 2 // 3 if self.cautious else tokens

    @property
    def max_tokens(self) -> int:
        """The output limit, well above what is asked for, as a cut-off summary is a failure."""
        tokens = min(2 * self.tokens + _REASONING_TOKENS, self.window // 6)
        return tokens * 3 // 2 if self.cautious else tokens

    async def run(self, text: str, notes: str) -> str:
        """Fold the text into the notes, in as many chunks as the model's window needs.

        Each call gets the notes so far and the next chunk, and answers with the new notes.
        """
        while True:
            chunk = await asyncio.to_thread(self._next_chunk, text, notes)
            try:
                notes = await self.ask(self._build_request(chunk, notes), chunk)
            except _RequestCopied:
                if self.plain:
                    raise
                return await replace(self, plain=True).run(text, notes)
            text = text[len(chunk) :]
            if not text:
                return notes

    def _chunk_room(self, notes: str) -> int:
        """How many tokens of transcript fit beside the prompt, the notes and the answer."""
        prompt = self.job.size_of_all(self._build_request("", notes).messages)
        room = int((self.window - self.max_tokens) * _MAX_INPUT_SHARE) - prompt
        if room < _MIN_CHUNK_TOKENS:
            raise SummaryFailed(f"{self.model.name}'s window is too small to summarise in")
        return room // 2 if self.cautious else room

    def _next_chunk(self, text: str, notes: str) -> str:
        """The start of the text that fits beside the notes, cut at a blank line if there is one."""
        room = self._chunk_room(notes)
        chunk = text[: room * 8]
        while (tokens := self.job.tokens_of(chunk)) > room:
            end = int(len(chunk) * room / tokens)
            between_messages = chunk.rfind("\n\n", end // 2, end)
            chunk = chunk[: end if between_messages < 0 else between_messages]
        return chunk

    def _build_request(self, chunk: str, notes: str) -> Request:
        asked = self.instruction(
            f"<earlier-notes>\n{notes}\n</earlier-notes>" if notes else "",
            f"<transcript>\n{chunk}\n</transcript>",
            self._describe_task(notes),
        )
        system = prompts.SUMMARISE if self.plain else f"{prompts.SUMMARISE}\n\n{prompts.SECTIONS}"
        return Request([note("system", system), note("user", asked)])

    def _describe_task(self, notes: str) -> str:
        if self.plain:
            what = "the earlier notes and this conversation" if notes else "this conversation"
            return _ASK_FOR_PARAGRAPH.format(what=what)
        return prompts.UPDATE if notes else "Summarise this transcript as notes."

    def instruction(self, *opening: str) -> str:
        """The `opening` paragraphs that are not empty, then the focus topic and the length."""
        parts = [part for part in opening if part]
        if self.job.focus:
            parts.append(f"Give most of the space to this topic: {redact(self.job.focus)}")
        form = "" if self.plain else " Reply with the notes alone, from ## Goal on."
        parts.append(f"Use at most {self.asked_tokens} tokens.{form}")
        return "\n\n".join(parts)

    async def ask(self, request: Request, chunk: str = "") -> str:
        request = replace(request, max_tokens=self.max_tokens, retry_seconds=_RETRY_TIMEOUT)
        try:
            reply = await self.summariser.ask(self.model, request)
        except ProviderError as error:
            raise SummaryFailed(error) from error
        return await offload(len(reply.text), self._accept, reply, chunk)

    def _accept(self, reply: Reply, chunk: str) -> str:
        """Return the summary in a reply, or raise `SummaryFailed` if it holds none.

        Secrets are masked. An Active Task is removed, since code writes that.
        """
        text = _ACTIVE_TASK.sub("", reply.text).strip()
        if reply.calls:
            raise SummaryFailed("the model called a tool instead")
        if text and _is_copy(text, chunk):
            raise _RequestCopied("the model copied the request instead")
        if reply.stop == "length":
            raise SummaryFailed("the summary was cut off")
        if reply.stop != "end":
            raise SummaryFailed("the summary was refused")
        if not text:
            raise SummaryFailed("the summary was empty")
        # Plain prose from a weak model is still better than a digest; a one-line excuse is not.
        acceptable_prose = (self.cautious or self.plain) and len(text) >= _MIN_PROSE_CHARS
        if not (_HEADING.search(text) or acceptable_prose):
            raise SummaryFailed("the model did not write a summary")
        return redact(text)


def _is_copy(text: str, chunk: str) -> bool:
    """Whether an answer is the blank form, or is the transcript in part or with its tag."""
    *lines, last = map(str.strip, text.splitlines())  # The last may have been cut off.
    is_blank_form = {*lines} <= _FORM_LINES and any(line.startswith(last) for line in _FORM_LINES)
    is_excerpt = text in chunk and not text.startswith("#")  # Merged notes may equal one part.
    return is_blank_form or is_excerpt or bool(_TRANSCRIPT_TAG.search(blank_code(text)))
