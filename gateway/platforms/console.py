"""The terminal, as a platform like the others. Piped in, each line is a message."""

import asyncio
import signal
import sys
import threading
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from rich.console import Console as Screen

from agent.events import Compacted, Event, Retrying, TextDelta, ToolStarted
from agent.redaction import hide_known, without_last_word
from gateway.envelopes import Button, Chat, Incoming
from gateway.platforms.base import CONSOLE, Host, Part, Platform

_CONTROL = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)])  # They drive the terminal.


class Console(Platform):
    name = CONSOLE

    def __init__(self, downloads: Path) -> None:
        self._downloads = downloads
        self._interactive = sys.stdin.isatty() and sys.stdout.isatty()
        self._aside = Screen(
            stderr=True, style="dim", markup=False, highlight=False, soft_wrap=True
        )
        self._streamed = ""  # The part of the coming reply that is on the screen already.
        self._held = ""
        self._questions: asyncio.Queue[Sequence[Button]] = asyncio.Queue()

    def say(self, text: str) -> None:
        """A remark beside the conversation. It stays out of piped output."""
        self._end_line()
        self._aside.print(text)

    async def listen(self, host: Host) -> None:
        lines = self._typed() if self._interactive else _piped()
        await self._see_through(host, lines)
        async for line in lines:
            if line.strip() in ("/quit", "/exit"):
                return
            if line.strip():
                await host.receive(self._incoming(line))
                await self._see_through(host, lines)

    async def _see_through(self, host: Host, lines: AsyncIterator[str]) -> None:
        """Wait for the answer, and put any question that comes up to the user."""
        while True:
            idle = asyncio.create_task(
                self._idle_or_stop(host) if self._interactive else host.idle()
            )
            asked = asyncio.create_task(self._questions.get())
            await asyncio.wait([idle, asked], return_when=asyncio.FIRST_COMPLETED)
            idle.cancel()
            if asked.cancel():
                return
            await asyncio.wait([idle])
            (_, yes), (_, no) = asked.result()
            self.say("Approve? Type y or n.")
            agreed = (await anext(lines, "")).strip().lower() in ("y", "yes")
            await host.receive(self._incoming(yes if agreed else no))

    async def _typed(self) -> AsyncIterator[str]:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.patch_stdout import patch_stdout

        self.say("/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.")
        session: PromptSession[str] = PromptSession("\n› ")
        while True:
            try:
                with patch_stdout(raw=True):  # A reminder may arrive while the prompt is shown.
                    line = await session.prompt_async()
                yield line
            except (EOFError, KeyboardInterrupt):
                return

    async def _idle_or_stop(self, host: Host) -> None:
        loop, stops = asyncio.get_running_loop(), []

        def stop() -> None:
            stops.append(loop.create_task(host.receive(self._incoming("/stop"))))

        usual = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(stop))
        try:
            await host.idle()
            await asyncio.gather(*stops)
            await host.idle()
        finally:
            signal.signal(signal.SIGINT, usual)

    def _incoming(self, text: str) -> Incoming:
        return Incoming(Chat(self.name, "terminal"), uuid.uuid4().hex, "", "", text, time.time())

    def show(self, chat_id: str, event: Event) -> None:
        match event:
            case TextDelta(text) if self._interactive:
                self._stream(text)
            case ToolStarted(name):
                self.say(f"· {name}")
            case Retrying(reason, delay):
                self.say(f"· {reason} Trying again in {delay:.0f} s.")
            case Compacted(tokens_before=before, tokens_after=after):
                self.say(f"· compacted from {before:,} to {after:,} tokens")

    def _stream(self, text: str) -> None:
        text = self._held + text
        cut = len(without_last_word(text))
        shown, self._held = hide_known(text[:cut]), text[cut:]
        shown = shown if self._streamed else shown.lstrip()
        self._streamed += shown
        _write(shown)

    def _end_line(self) -> None:
        if self._streamed or self._held:
            _write(hide_known(self._held) + "\n")
        self._streamed = self._held = ""

    async def send(self, chat_id: str, part: Part) -> None:
        text = part.text if part.data is None else self._save(part.text, part.data)
        if text.startswith(self._streamed.rstrip()):
            text, self._streamed, self._held = text[len(self._streamed) :], "", ""
        self._end_line()
        _write(text + "\n")
        if part.buttons:
            self._questions.put_nowait(part.buttons)

    def _save(self, name: str, data: bytes) -> str:
        self._downloads.mkdir(exist_ok=True)
        (file := self._downloads / Path(name).name).write_bytes(data)
        return f"Saved {file}"


def strip_control(text: str) -> str:
    return text.translate(_CONTROL)


def _write(text: str) -> None:
    print(strip_control(text), end="", flush=True)


async def _piped() -> AsyncIterator[str]:
    """Read in a daemon thread: a pipe that stays open must not hold up the exit."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str | None] = asyncio.Queue()

    def read() -> None:
        with open(
            sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False
        ) as pipe:
            for line in pipe:
                loop.call_soon_threadsafe(lines.put_nowait, line.rstrip("\n"))
        loop.call_soon_threadsafe(lines.put_nowait, None)

    threading.Thread(target=read, daemon=True).start()
    while (line := await lines.get()) is not None:
        yield line
