"""A terminal chat and the daemon, which share a linked conversation."""

import asyncio
import re
import signal
from asyncio.subprocess import PIPE

from filelock import FileLock

from gateway.inbox import turn_lock
from tests.fakes.server import until
from tests.support import COMMAND, configure, open_desk, query


async def test_a_chat_that_waits_long_for_the_terminal_is_told_why(
    home, model, telegram, running, monkeypatch
):
    monkeypatch.setattr(turn_lock, "_NOTICE_AFTER_SECONDS", 0)
    async with open_desk(configure(home, model)) as desk:
        link = re.search(r"/link \S+", await desk.ask("/link"))[0]
    async with running() as gateway:
        await telegram.ask(link)
        await gateway.intake.idle()
        [(conversation,)] = query(home, "SELECT DISTINCT conversation_id FROM chats")
        with FileLock(home.turn_lock(conversation)):
            await telegram.ask("hello")
            assert "mid-turn in the terminal" in telegram.sent[-1]["text"]
        await until(lambda: telegram.sent[-1]["text"] == "re: hello")


async def test_ctrl_z_does_not_suspend_a_turn_in_the_terminal(home, model):
    async def press_ctrl_z(seen):
        chat.send_signal(signal.SIGTSTP)
        return "Still here."

    configure(home, model)
    model.script = [press_ctrl_z]
    chat = await asyncio.create_subprocess_exec(
        COMMAND, "chat", stdin=PIPE, stdout=PIPE, process_group=0
    )
    try:
        said, _ = await asyncio.wait_for(chat.communicate(b"hello\n"), 60)
    finally:
        if chat.returncode is None:
            chat.kill()
    assert b"Still here." in said
