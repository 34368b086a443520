"""Takes a seed's steps, and reports a failure with all that is needed to look into it."""

import asyncio
import re
import sqlite3
import time
from contextlib import AsyncExitStack, closing
from functools import partial

import psycopg

from tests.interleaving import chats
from tests.interleaving.assistant import Assistant
from tests.interleaving.commands import NOT_WAITING, uses_of
from tests.interleaving.plan import ADA, PLACES, Setup, plan
from tests.interleaving.processes import Processes
from tests.interleaving.reference import Broken, ChatReference, Record, Sent, require
from tests.support import configure, prose

ROUNDS = 3
_STUCK_SECONDS = 60
_LEFTOVER_SECONDS = 90  # The gateway looks for leftover previews once a minute.
_RECORDING_SECONDS = 3  # How long a slow machine may take to record a preview that it has sent.
_DEAD_AFTER_SECONDS = 5
_LONG_TOKENS = 450  # It fits in one message on Discord.
_MAX_LOG_LINES = 40
_BUSY = "SELECT 1 FROM inbox WHERE done = 0 UNION SELECT 1 FROM outbox"


class Failure(AssertionError):
    """A run that broke a rule. Its text has the seed, the setup and the steps so far."""

    def __init__(self, reason, report):
        super().__init__(report)
        self.reason = reason


class Run:
    """One seed. With `database_url` it is on PostgreSQL, with workers."""

    def __init__(self, seed, home, database_url=None, rounds=ROUNDS):
        self.seed = seed
        self.setup = Setup.of(seed, postgres=bool(database_url))
        self.steps = plan(seed, self.setup, rounds)
        self.taken = []
        self.record = Record(rotates=not self.setup.in_place)
        self._rounds = rounds
        self._home = home
        self._database_url = database_url
        self._chats = {place.id: ChatReference(place, self.record) for place in PLACES}
        self._assistant = Assistant(self.record, home.path / "effects")
        self._assistant.on_request = partial(self._reach, "at a request")
        listeners = self._hear, self._hear_refused, self._hear_preview
        self._platforms = {
            "telegram": chats.Telegram(*listeners),
            "discord": chats.Discord(*listeners),
        }
        self._platforms["discord"].may_listen = True
        self._processes = Processes(home, self.setup.workers)
        self._trace = []  # The steps, and between them the posts.
        self._broken = None  # What a fake's handler has found.
        self._planned_kill = None
        self._deaths = []  # When each was, and the ids of the previews that had been recorded.
        self._heard_at = 0

    async def play(self):
        """Take every step, or raise `Failure`."""
        async with AsyncExitStack() as stack:
            for server in (self._assistant.model, self._assistant.site, *self._platforms.values()):
                await stack.enter_async_context(server)
            self._configure()
            await stack.enter_async_context(self._processes)
            try:
                await self._take_steps()
            except Broken as broken:
                raise Failure(str(broken), self._report(broken)) from None

    async def _take_steps(self):
        discord = self._platforms["discord"]  # At first start it reads back no history.
        await self._until(lambda: discord.identified, "the gateway did not start")
        for step in self.steps:
            await self._take(step)
        self.record.counts["compactions"] = self._processes.log.count("session:compress in")
        await self._until(self._are_previews_gone, "a preview was left", _LEFTOVER_SECONDS)

    def _are_previews_gone(self):
        """One may stay only if a process died between sending it and recording it."""
        showing = [each for fake in self._platforms.values() for each in fake.previews.items()]
        self.record.counts["previews left by a kill"] = len(showing)
        return all(
            any(
                abs(died_at - sent_at) < _RECORDING_SECONDS and message_id not in recorded
                for died_at, recorded in self._deaths
            )
            for message_id, sent_at in showing
        )

    def _configure(self):
        access = {
            name: {
                "owners": [p for each in PLACES if each.platform == name for p in each.people],
                "allowed_users": [],
            }
            for name in self._platforms
        }
        configure(
            self._home,
            self._assistant.model,
            self.setup.provider,
            **self._platforms,
            access=access,
            compression={"in_place": self.setup.in_place},
            context={"engine": self.setup.engine},
            database={"url": self._database_url},
            terminal={"enabled": True},
            web={"allowed_private": ["127.0.0.1"]},
            worker={"dead_after_seconds": _DEAD_AFTER_SECONDS},
        )

    async def _take(self, step):
        chat = self._chats[step.place.id] if step.place else None
        if step.kind != "kill":
            await asyncio.sleep(step.delay)
        if chat and chat.partner:  # Between two platforms there is no order.
            await self._finish(chat.partner)
        self.taken.append(step)
        self._trace.append(str(step))
        await getattr(self, f"_step_{step.kind}")(step, chat)

    # Steps

    async def _step_message(self, step, chat):
        await self._say(step, chat, step.detail)

    async def _step_chatter(self, step, chat):
        chat.note_chatter(mark := f"c{step.number}x")
        await self._write(chat, step.person, f"{mark} is not for the bot", addressed=False)

    async def _step_command(self, step, chat):
        await self._command(
            chat, Sent(step.number, step.person, step.detail, step.argument, step.reply)
        )
        if step.detail == "stop":  # Whatever the chat waited for, it is free now.
            await self._say(step, chat, "plain")
            await self._wait_for_replies(chat)

    async def _step_decide(self, step, chat):
        await self._step_wait(step, chat)
        await self._decide(chat, step.detail)

    async def _step_release(self, step, chat):
        self._assistant.release(chat)

    async def _step_error(self, step, chat):
        platform = self._platforms[chat.place.platform]
        if step.detail == "disconnect":
            await platform.disconnect()
        else:
            platform.fail(chat.place.id, step.detail)

    async def _step_wait(self, step, chat):
        await self._until(partial(self._is_at_rest, chat), f"{chat.place.name} is stuck")

    async def _step_link(self, step, chat):
        first = self._chats[ADA.id]
        await self._finish(chat)
        code = await self._get_code(step, first, "link")
        chat.partner, first.partner = first, chat
        await self._command(chat, Sent(step.number, step.person, "link", code, "Linked: "))
        await self._say(step, chat, "plain")

    async def _step_erase(self, step, chat):
        code = await self._get_code(step, chat, "erase")
        await self._command(chat, Sent(step.number, step.person, "erase", code, r"Erased\."))
        await self._say(step, chat, "plain")

    async def _step_kill(self, step, _):
        """Kill at the planned moment, or once it is clear that this will not come."""
        if step.argument == "soon":
            await asyncio.sleep(step.delay)
        else:
            self._planned_kill = step
            await self._until(
                lambda: not self._planned_kill or all(map(self._is_at_rest, self._chats.values())),
                "a chat is stuck",
            )
            self._planned_kill = None
        self._processes.kill(step.detail)
        await self._processes.wait(step.detail)
        await self._restart(step.detail)

    async def _step_trap(self, step, _):
        """The steps go on, and `_until` restarts the process that the trap ends."""
        self._processes.trap.set(step.detail)

    async def _restart(self, name):
        self.record.counts["kills"] += 1
        recorded = {each for (each,) in self._query("SELECT message_id FROM previews")}
        self._deaths.append((time.monotonic(), recorded))
        if name == "gateway":
            unsent = "SELECT DISTINCT chat_id FROM outbox WHERE platform = 'telegram'"
            for (chat_id,) in self._query(unsent):
                self._chats[int(chat_id)].repeats += 1
        self._trace.append(f"{'':16}{name} starts again")
        await self._processes.restart(name)

    async def _step_settle(self, step, _):
        """Let every chat be answered, and make the checks that need that."""
        for chat in [*self._chats.values()] * 2:  # A linked chat may hold up an earlier one.
            await self._finish(chat)
        self._processes.trap.clear()
        await self._until(lambda: not self._query(_BUSY), "a queue is not emptied", pause=0.05)
        self._assistant.check_record()
        given_up = self._query("SELECT queue, reason FROM set_aside WHERE queue != 'outbox'")
        require(not given_up, f"something other than a refused answer was set aside: {given_up}")
        for chat in self._chats.values():
            chat.note_settled()
        require("Traceback" not in self._processes.log, "a process has logged a traceback")

    # What people do

    async def _say(self, step, chat, wish):
        mark = f"m{step.number}x"
        words = {
            "long": f"zebra{step.number} {prose(_LONG_TOKENS, step.number)}",
            "question": f"{step.argument}?",
        }.get(wish, f"zebra{step.number} please")
        self._assistant.wishes[mark] = wish
        chat.note_message(step.number, step.person)
        await self._write(chat, step.person, f"{mark} {words}")

    async def _command(self, chat, sent):
        chat.note_command(sent)
        await self._write(chat, sent.person, f"/{sent.command} {sent.argument}".strip())

    async def _write(self, chat, person, text, addressed=True):
        await self._platforms[chat.place.platform].write(chat.place, person, text, addressed)

    async def _decide(self, chat, verdict):
        """Answer the chat's question. If it has none, the code is a wrong one."""
        question, chat.question = chat.question, None
        if not question:
            await self._command(chat, Sent(0, chat.place.people[0], verdict, "0", NOT_WAITING))
            return
        self.record.grants[question.mark] += verdict == "approve"
        reply = r"Approved\.$" if verdict == "approve" else r"Denied\.$"
        await self._command(chat, Sent(0, question.person, verdict, question.code, reply))

    async def _get_code(self, step, chat, name):
        """Send a command that answers with a code, and return that."""
        await self._finish(chat)
        [person] = chat.place.people
        await self._command(chat, Sent(step.number, person, name, "", uses_of(name, True)[""]))
        await self._finish(chat)
        return re.search(rf"/{name} (\S+)", chat.last_reply)[1]

    async def _finish(self, chat):
        """Wait until the chat is owed nothing. Its slow work is released, its questions denied."""
        while chat.owed:
            await self._until(
                lambda: not chat.owed or self._is_blocked(chat), f"{chat.place.name} is stuck"
            )
            self._assistant.release(chat)
            if chat.question and not chat.is_stopping:
                await self._decide(chat, "deny")

    # What the fakes report

    def _hear(self, chat_id, text, code=None):
        chat = self._chats[chat_id]
        self._heard_at = time.monotonic()
        self._trace.append(f"{'':5}{chat.place.name:11}  ← {' '.join(text.split())[:70]}")
        try:
            chat.hear(text, code)
        except Broken as broken:
            self._broken = self._broken or Broken(f"in {chat.place.name}, {broken}")
        self._reach("at a post")

    def _hear_refused(self, chat_id, text):
        """A refused answer has had its place in the order. The chat has to be told of it."""
        self._trace.append(f"{'':16}the platform refuses the next post")
        self._chats[chat_id].refusals += 1
        self._hear(chat_id, text)

    def _hear_preview(self, chat_id, message_id, text):
        self._trace.append(
            f"{'':5}{self._chats[chat_id].place.name:11}  preview {message_id}: {text}"
        )

    def _reach(self, moment):
        if self._planned_kill and self._planned_kill.argument == moment:
            self._processes.kill(self._planned_kill.detail)
            self._planned_kill = None

    # Waiting

    def _is_blocked(self, chat):
        """Whether its turn waits for something that only a later step gives."""
        return bool(chat.question or self._assistant.held_in(chat)) and not chat.is_stopping

    def _is_at_rest(self, chat):
        return not chat.verdicts and (not chat.waiting or self._is_blocked(chat))

    async def _wait_for_replies(self, chat):
        await self._until(lambda: not chat.waiting, f"{chat.place.name} is stuck")

    async def _until(self, condition, complaint, seconds=_STUCK_SECONDS, pause=0.01):
        """Wait for as long as posts keep coming, and for that many seconds after the last."""
        start = time.monotonic()
        while True:
            for name in self._processes.trapped:
                await self._restart(name)
            self._check()
            if condition():
                return
            require(time.monotonic() < max(start, self._heard_at) + seconds, complaint)
            await asyncio.sleep(pause)

    def _check(self):
        if self._broken:
            raise self._broken
        self._assistant.check_requests()
        for name, platform in self._platforms.items():
            require(not platform.refused, f"{name} refused a request: {platform.refused}")
        require(not (crashed := self._processes.crashed), f"{crashed} ended by itself")

    def _query(self, sql):
        url = self._database_url
        with closing(psycopg.connect(url) if url else sqlite3.connect(self._home.database)) as link:
            return link.execute(sql).fetchall()

    def _report(self, broken):
        owed = [f"{c.place.name}: {', '.join(c.owed)}" for c in self._chats.values() if c.owed]
        previews = [each for fake in self._platforms.values() for each in fake.previews]
        options = f"--rounds {self._rounds}{' --postgres' if self._database_url else ''}"
        return "\n".join(
            [
                "Steps and posts:",
                *self._trace,
                "\nThe end of the log:",
                *self._processes.log.splitlines()[-_MAX_LOG_LINES:],
                "\nStill owed:",
                *owed,
                f"\nPreviews that are showing: {', '.join(previews) or 'none'}",
                f"\nSeed {self.seed}, {self.setup}, after step {len(self.taken)}: {broken}",
                f"To play it again: python -m tests.interleaving {self.seed} {options}",
            ]
        )
