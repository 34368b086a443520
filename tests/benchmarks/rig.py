"""A real daemon between fakes that cost next to nothing, and what the kernel counts for it."""

import asyncio
import json
import os
import re
import signal
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from agent.tokens import IMAGE_TOKENS
from tests.fakes.server import Server, until
from tests.fakes.telegram import BOT, TOKEN, FakeTelegram
from tests.support import COMMAND, prose

WINDOW = 131_072
USERS = range(1_001, 1_202)


class Telegram(FakeTelegram):
    """A Telegram that takes any call at next to no cost, and notes when each answer is whole."""

    def __init__(self):
        super().__init__()
        self.answered = {}

    async def _call(self, request):
        method = request.match_info["method"]
        fields = (
            await request.json() if "json" in request.content_type else dict(await request.post())
        )
        result = {
            "getMe": BOT,
            "getWebhookInfo": {
                "url": "",
                "has_custom_certificate": False,
                "pending_update_count": 0,
            },
        }.get(method, True)
        if method == "getUpdates":
            result = await self.getUpdates(
                fields.get("offset", 0), True, timeout=fields.get("timeout", 0)
            )
        elif method in ("sendMessage", "editMessageText", "sendRichMessage"):
            for mark in re.findall(r"answer(\d+)end", str(fields)):
                self.answered.setdefault(int(mark), asyncio.Future())
                with suppress(asyncio.InvalidStateError):
                    self.answered[int(mark)].set_result(time.perf_counter())
            result = self._as_message(
                {"chat_id": int(fields["chat_id"]), "id": next(self._message_ids), "text": "-"}
            )
        return web.json_response({"ok": True, "result": result})

    async def seconds_for(self, number, user=USERS[0], tokens=20, text=None):
        answered = self.answered.setdefault(number, asyncio.Future())
        start = time.perf_counter()
        self.say(f"{text or prose(tokens, number)} question{number}end", user=user)
        return await asyncio.shield(answered) - start


class Model(Server):
    """A chat completions server that answers after `delay` without checking anything."""

    def __init__(self):
        super().__init__()
        self.delay = 0
        self.app.router.add_post("/v1/chat/completions", self._answer)

    async def _answer(self, request):
        raw = await request.text()
        asked = re.findall(r"question(\d+)end", raw[-200_000:]) or [0]
        text = (
            "## Goal\n-"
            if "the notes alone" in raw[-20_000:]
            else f"{prose(20)} answer{asked[-1]}end"
        )
        tokens = len(re.sub(r'"data:image/[^"]*', "x" * 4 * IMAGE_TOKENS, raw)) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 25, "total_tokens": tokens + 25}
        about = {"id": "1", "created": 1, "model": "fake-model", "usage": usage}
        said = {"role": "assistant", "content": text}
        await asyncio.sleep(self.delay)
        if not re.search(r'"stream": ?true', raw):
            return web.json_response(
                about | {"choices": [{"index": 0, "message": said, "finish_reason": "stop"}]}
            )
        choices = [{"index": 0, "delta": said}, {"index": 0, "delta": {}, "finish_reason": "stop"}]
        frames = [*(json.dumps(about | {"choices": [choice]}) for choice in choices), "[DONE]"]
        return web.Response(
            text="".join(f"data: {each}\n\n" for each in frames), content_type="text/event-stream"
        )


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def threadkeep(home, telegram, model, /, users=USERS, **more):
    route = {
        "provider": "custom",
        "default": "fake-model",
        "base_url": model,
        "context_length": WINDOW,
    }
    access = {"token": TOKEN, "allowed_users": list(users), "base_url": telegram}
    write(home / "config.yaml", {"model": route, "telegram": access, **more})
    return [COMMAND, "run"], {
        "THREADKEEP_HOME": str(home),
        "TIKTOKEN_CACHE_DIR": os.environ["TIKTOKEN_CACHE_DIR"],
    }


@asynccontextmanager
async def launched(command, env, home):
    env = env | {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    with (home / "output.log").open("a") as log:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            cwd=home,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process.pid
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


@asynccontextmanager
async def started(program, home, **more):
    async with Telegram() as telegram, Model() as model:
        command, env = program(home, telegram.url, model.url, **more)
        start = time.perf_counter()
        async with launched(command, env, home) as pid:
            await until(lambda: telegram.poller, 120)  # The peers drop what was sent before.
            await asyncio.wait_for(telegram.seconds_for(1), 120)
            yield telegram, model, pid, time.perf_counter() - start


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def status(pid, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def megabytes(pid):
    return status(pid, "VmRSS") / 1_024


def total_megabytes(pid):
    """The resident memory of a process and its descendants."""
    try:
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for task in tasks for child in task.read_text().split()]
        return megabytes(pid) + sum(map(total_megabytes, children))
    except (OSError, TypeError):  # It has just ended.
        return 0
