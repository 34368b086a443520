"""The manual keeps up with the tables that it describes."""

import re

import pytest

from gateway.commands.table import COMMANDS
from gateway.config.schema import setting_names
from tests.fakes.models import call
from tests.support import ROOT, agent_for, converse


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_every_command_is_listed_as_help_lists_it():
    for command in COMMANDS.values():
        assert f"| `{command.usage}` | {command.summary} |" in page("usage.md")


def test_every_setting_is_described():
    names = setting_names()
    leaves = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
    assert [name for name in leaves if f"`{name}`" not in page("settings.md")] == []


async def test_the_manuals_tool_runs(model):
    names = {}
    exec(re.search(r"```python\n(.*?)```", page("extending.md"), re.DOTALL)[1], names)
    model.script = [call("count_words", text="one two three")]
    agent = await agent_for(model, tools=[names["count_words"]])
    assert (await converse(agent, "count")).text == "re: 3 words"


def anchors(file):
    headings = re.findall(r"(?m)^#+ (.*)", file.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "file", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda file: file.name
)
def test_every_link_leads_somewhere(file):
    """A link to the source that is labelled with a name leads to where that is defined."""
    for label, path, anchor in re.findall(
        r"\[([^]]*)\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text(encoding="utf-8")
    ):
        target = file.parent / path if path else file
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
        if path.endswith(".py") and re.fullmatch(r"`[\w.]+`", label) and ".py" not in label:
            for name in label.strip("`").split("."):
                assert re.search(rf"(def|class) {name}\b", target.read_text(encoding="utf-8")), (
                    label
                )
