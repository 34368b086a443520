import json
import os

import pytest

from agent.messages import tool_call
from agent.redaction import register_secret
from agent.tools.files import file_tools
from agent.tools.registry import ToolRegistry


@pytest.fixture
def run(tmp_path):
    registry = ToolRegistry(file_tools(tmp_path / "workspace", page_size=10))

    async def run(name, **arguments):
        call = tool_call("1", name, json.dumps(arguments))
        return (await registry.run(call)).to_message(call)

    return run


async def test_files_are_written_listed_and_read_in_pages(run):
    await run("write_file", path="a/b.txt", content="0123456789台北")
    assert (await run("list_files"))["content"] == "a/"
    first = await run("read_file", path="a/b.txt")
    assert first["content"] == "0123456789\n[2 more characters: go on with offset=10]"
    assert first["brief"] == "read_file a/b.txt: ok"
    assert (await run("read_file", path="a/b.txt", offset=10))["content"] == "台北"


@pytest.mark.parametrize("path", ["../private.txt", "{tmp}/private.txt", "link", "a\0b", "loop"])
async def test_no_path_leads_out_of_the_workspace(run, tmp_path, path):
    (tmp_path / "private.txt").write_text("mine")
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/link").symlink_to(tmp_path / "private.txt")
    (tmp_path / "workspace/loop").symlink_to("loop")
    path = path.format(tmp=tmp_path)
    assert (await run("read_file", path=path))["is_error"]
    assert (await run("write_file", path=path, content="theirs"))["is_error"]
    assert (tmp_path / "private.txt").read_text() == "mine"


async def test_errors_name_the_cause_and_not_the_machines_paths(run):
    assert (await run("read_file", path="none.txt"))[
        "content"
    ] == "Error: none.txt: No such file or directory."


async def test_a_configured_secret_never_comes_back_from_a_tool(run):
    register_secret("tok-123456")
    await run("write_file", path="k", content="tok-123456")
    assert (await run("read_file", path="k"))["content"] == "[REDACTED]"


async def test_an_edit_needs_text_that_occurs_once_and_keeps_the_line_ends(run, tmp_path):
    await run("write_file", path="a.py", content="x = 1\r\ny = 1\r\n")
    for old, times in [("= 1", 2), ("z", 0), ("", 0)]:
        assert (
            f"occurs {times} times"
            in (await run("edit_file", path="a.py", old=old, new="!"))["content"]
        )
    await run("edit_file", path="a.py", old="x = 1\ny", new="x = 2\ny")
    assert (tmp_path / "workspace/a.py").read_bytes() == b"x = 2\r\ny = 1\r\n"


async def test_a_search_names_lines_and_follows_no_link(run, tmp_path):
    await run("write_file", path="src/a.py", content="one\ntwo needles")
    (tmp_path / "private.txt").write_text("needle")
    for name, target in [("file", tmp_path / "private.txt"), ("folder", tmp_path)]:
        (tmp_path / "workspace" / name).symlink_to(target)
    os.mkfifo(tmp_path / "workspace/pipe")
    assert (await run("search_files", pattern="need+le"))["content"] == "src/a.py:2: two needles"
    for arguments in ({"pattern": "("}, {"pattern": "e", "path": "folder"}):
        assert (await run("search_files", **arguments))["is_error"]
    assert (await run("write_file", path="pipe", content="x"))["is_error"]
