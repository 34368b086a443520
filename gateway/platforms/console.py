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

from agent.events import (
    Compacted,
    Event,
    Notice,
    Retrying,
    Said,
    TextDelta,
    TextWithdrawn,
    ToolStarted,
)
from agent.redaction import hide_known, without_last_word
from gateway.envelopes import CONSOLE, Button, Chat, Incoming, command_name
from gateway.platforms.base import Host, Part, Platform

_CONTROL_CHARACTERS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)])


class Console(Platform):
    """The adapter for the terminal: one chat, with replies streamed as they are written."""

    name = CONSOLE

    def __init__(self, downloads: Path) -> None:
        self._downloads = downloads
        self._interactive = sys.stdin.isatty() and sys.stdout.isatty()
        self._aside = Screen(
            stderr=True, style="dim", markup=False, highlight=False, soft_wrap=True
        )
        self._streamed = ""  # The part of the coming reply that is on the screen already.
        self._held = ""  # Its last word, which may turn out to be the start of a secret.
        self._printed: list[str] = []  # Texts that were shown before their posts came.
        self._questions: asyncio.Queue[Sequence[Button]] = asyncio.Queue()

    def say(self, text: str) -> None:
        """Print a remark beside the conversation. It stays out of piped output."""
        self._end_line()
        self._aside.print(text)

    async def listen(self, host: Host) -> None:
        lines = self._read_typed_lines() if self._interactive else _read_piped_lines()
        await self._wait_for_answer(host, lines)
        async for line in lines:
            if line.strip() in ("/quit", "/exit"):
                return
            if line.strip():
                self._printed.clear()
                await host.receive(self._incoming(line))
                await self._wait_for_answer(host, lines)

    async def _wait_for_answer(self, host: Host, lines: AsyncIterator[str]) -> None:
        """Wait for the answer, and put any question that comes up to the user."""
        while True:
            idle = asyncio.create_task(
                self._idle_or_stop(host) if self._interactive else host.idle()
            )
            asked = asyncio.create_task(self._questions.get())
            await asyncio.wait([idle, asked], return_when=asyncio.FIRST_COMPLETED)
            idle.cancel()
            if asked.cancel():  # It was still waiting, so no question has come up.
                return
            await asyncio.wait([idle])
            (_, yes), (_, no) = asked.result()
            self.say("Approve? Type y or n.")
            agreed = (await anext(lines, "")).strip().lower() in ("y", "yes")
            await host.receive(self._incoming(yes if agreed else no))

    async def _read_typed_lines(self) -> AsyncIterator[str]:
        """Yield each line typed at the prompt, until Ctrl-D or Ctrl-C."""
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
        """Wait for the answer, and meanwhile send /stop for each Ctrl-C."""
        loop = asyncio.get_running_loop()
        stops = []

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
            case TextWithdrawn():
                self._end_line()
            case Notice() if self._streamed or self._held:  # It overtakes a reply that is whole.
                self._printed.append((self._streamed + hide_known(self._held)).strip())
                self._end_line()
            case Said(text) if hide_known(text) not in self._printed:
                self._finish(hide_known(text))
                self._printed.append(hide_known(text))
            case ToolStarted(name):
                self.say(f"· {name}")
            case Retrying(reason, delay):
                self.say(f"· {reason} Trying again in {delay:.0f} s.")
            case Compacted(tokens_before=before, tokens_after=after):
                self.say(f"· compacted from {before:,} to {after:,} tokens")

    def _stream(self, text: str) -> None:
        """Print the next piece of a reply, all but its last word."""
        text = self._held + text
        cut = len(without_last_word(text))
        self._held = text[cut:]
        shown = hide_known(text[:cut])
        if not self._streamed:
            shown = shown.lstrip()
        self._streamed += shown
        _write(shown)

    def _end_line(self) -> None:
        """Finish a line that is being streamed, so that something else can be printed."""
        if self._streamed or self._held:
            _write(hide_known(self._held) + "\n")
        self._streamed = self._held = ""

    def _finish(self, text: str) -> None:
        """Print a whole text, or the rest of it if it is being streamed."""
        if text.startswith(self._streamed.rstrip()):
            text = text[len(self._streamed) :]
            self._streamed = self._held = ""
        self._end_line()
        _write(text + "\n")

    async def send(self, chat_id: str, part: Part) -> None:
        if part.text in self._printed:
            self._printed.remove(part.text)
            return
        self._finish(part.text if part.data is None else self._save(part.text, part.data))
        if any(command_name(command) == "approve" for _, command in part.buttons):
            self._questions.put_nowait(part.buttons)
            return
        for label, command in part.buttons:
            _write(f"  {label}: {command}\n")

    def _save(self, name: str, data: bytes) -> str:
        self._downloads.mkdir(exist_ok=True)
        file = self._downloads / Path(name).name
        file.write_bytes(data)
        return f"Saved {file}"


def strip_control(text: str) -> str:
    """The text without the control characters that could drive the terminal."""
    return text.translate(_CONTROL_CHARACTERS)


def _write(text: str) -> None:
    print(strip_control(text), end="", flush=True)


async def _read_piped_lines() -> AsyncIterator[str]:
    """Yield each line of piped input.

    It is read in a daemon thread, as a pipe that stays open must not hold up the exit.
    """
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
