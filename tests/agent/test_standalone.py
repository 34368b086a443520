"""`agent/` as a library, with no gateway."""

import os
import re
import sys

import pytest

from agent.providers.errors import ProviderError
from gateway.commands.table import COMMANDS
from tests.fakes.models import KEY, Fail, call
from tests.support import ROOT, agent_for, converse, execute, prose, user


async def run_the_manuals_example(model, tmp_path, lines):
    page = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    no_gateway = "import sys; sys.modules['gateway'] = None\n"
    (tmp_path / "chat.py").write_text(no_gateway + example)
    command = sys.executable, tmp_path / "chat.py", "fake-model", model.url
    return await execute(*command, given="\n".join(lines), env=os.environ | {"API_KEY": KEY})


async def test_the_manuals_example_chats_through_compactions(model, tmp_path):
    model.window = 8_000
    lines = [f"mark{n} {prose(500, n)}" for n in range(40)]
    ran = await run_the_manuals_example(model, tmp_path, lines)
    assert ran.code == 0, ran.err
    assert re.findall(r"(?m)^re: mark(\d+) ", ran.out) == [str(n) for n in range(40)]
    assert ran.out.count("(compacted from") >= 3 and model.refused == []


async def test_without_the_gateway_an_error_names_no_command(model, tmp_path):
    model.otherwise = Fail(401)
    ran = await run_the_manuals_example(model, tmp_path, ["hello"])
    assert ran.err.rstrip().endswith("Check the key.")


def test_the_source_names_none_of_our_commands():
    chat_command = rf"(?<![\w}}/.\"])/({'|'.join(COMMANDS)})\b"
    pattern = re.compile(rf"{chat_command}|`threadkeep |`make ")
    files = [*(ROOT / "agent").rglob("*.py"), *(ROOT / "agent").rglob("*.txt")]
    named = {file.name: pattern.search(file.read_text(encoding="utf-8")) for file in files}
    assert pattern.search("Send /compress.") and not any(named.values()), named


async def test_each_turn_has_its_own_steps_and_may_repeat_the_last_turns_calls(model):
    agent = await agent_for(model, limits={"steps_per_turn": 3, "repeated_calls": 2})
    for n in range(5):
        model.script = [call("emit", tokens=1), call("emit", tokens=2), f"done {n}"]
        assert (await converse(agent, "go")).text == f"done {n}"


@pytest.mark.parametrize(("resume", "answer"), [(False, "Done."), (True, "I stopped after 3")])
async def test_the_steps_of_a_failed_turn_count_only_if_it_is_resumed(model, resume, answer):
    agent = await agent_for(model, limits={"steps_per_turn": 3})
    model.script = [call("emit", tokens=1), call("emit", tokens=2), Fail(400)]
    with pytest.raises(ProviderError):
        await converse(agent, "go")
    await agent.context.transcript.append(user("go on"))
    model.script = [call("emit", tokens=3), call("emit", tokens=4), "Done."]
    events = [event async for event in agent.run_turn(resume=resume)]
    assert events[-1].text.startswith(answer)
