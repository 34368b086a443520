import json
import os
import shutil
from pathlib import Path

import pytest

from agent.messages import tool_call
from agent.redaction import register_secret
from agent.tools import files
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


@pytest.mark.parametrize(
    ("pattern", "told"),
    [
        ("(?:(?:a{1000}){1000}){3}", "too large"),
        ("(" * 2_000 + ")" * 2_000, "too large"),
        ("(a|aa)+$", "too slow on a.txt:1"),
    ],
    ids=["repeats", "nesting", "backtracking"],
)
async def test_a_pattern_that_is_too_costly_is_refused(run, pattern, told):
    await run("write_file", path="a.txt", content="a" * 80 + "b")
    result = await run("search_files", pattern=pattern)
    assert result["is_error"] and told in result["content"]


async def test_a_search_reaches_the_bottom_of_deep_folders(run, tmp_path):
    folders = [Path(tmp_path, "workspace", "d/" * depth) for depth in range(1_100)]
    for folder in folders:
        folder.mkdir()
    (folders[-1] / "a").write_text("needle")
    try:
        assert (await run("search_files", pattern="needle"))["content"].endswith("d/a:1: needle")
    finally:  # pytest's own clean-up recurses.
        (folders[-1] / "a").unlink()
        for folder in reversed(folders):
            folder.rmdir()


async def test_a_page_is_right_across_the_pieces_in_which_a_file_is_read(run):
    text = "".join(f"台{n}" for n in range(20_000))
    await run("write_file", path="a", content=text)
    boundary = len(text.encode()[: 2**16].decode(errors="ignore"))
    for offset in range(boundary - 11, boundary + 2):
        part, footer = (await run("read_file", path="a", offset=offset))["content"].split("\n")
        assert part == text[offset : offset + 10]
        assert footer.startswith(f"[{len(text) - offset - 10} more")


async def test_pipes_huge_files_and_endless_paths_are_refused(run, tmp_path):
    await run("write_file", path="huge", content="x")
    os.truncate(tmp_path / "workspace/huge", 20_000_001)
    os.mkfifo(tmp_path / "workspace/pipe")
    for path, told in [("pipe", "not a file"), ("huge", "20 MB"), ("d/" * 501, "1,000 characters")]:
        assert told in (await run("read_file", path=path))["content"]
        assert told in (await run("edit_file", path=path, old="x", new="y"))["content"]


async def test_a_listing_says_when_it_is_incomplete(run, monkeypatch):
    monkeypatch.setattr(files, "_MAX_LISTED", 2)
    for name, start in [("a", "a (0"), ("b", "a (0"), ("c", "[Only 2 of")]:
        await run("write_file", path=name, content="")
        assert (await run("list_files"))["content"].startswith(start)


async def test_a_write_leaves_the_database_room(run, tmp_path, monkeypatch):
    disk = shutil.disk_usage(tmp_path)._replace(total=10**10, free=100_000_005)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: disk)
    assert "No space" in (await run("write_file", path="a", content="123456"))["content"]
    assert "is_error" not in await run("write_file", path="b", content="12345")
    assert [file.name for file in (tmp_path / "workspace").iterdir()] == ["b"]
