"""In one process, pending approvals hold up nobody."""

import pytest

from tests.fakes.models import call
from tests.fakes.server import until
from tests.support import configure, open_desk, query

pytestmark = pytest.mark.usefixtures("no_sandbox")

CHATS = 60


async def test_many_can_wait_even_after_restarts_have_made_them_suspects(home, model):
    config = configure(home, model, terminal={"enabled": True}, limits={"messages_per_hour": 999})
    model.script = [call("terminal", command="echo ran")] * CHATS
    async with open_desk(config) as desk:
        for chat in range(CHATS):
            await desk.post("go", chat=str(chat))
        await until(lambda: len(desk.sent) == CHATS)
        await desk.post("hello", chat="other")
        await until(lambda: "re: hello" in desk.sent)

    query(home, "UPDATE inbox SET attempts = 4")  # Such turns run one at a time.
    async with open_desk(config) as desk:
        await until(lambda: sum("echo ran" in text for text in desk.sent) == CHATS)
