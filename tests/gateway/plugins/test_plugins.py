"""Finding engines, and living with whatever they do."""

import json
import re
import sys

import pytest

from agent.engines.registry import find_engine
from tests.fakes.models import call
from tests.support import ROOT, both_modes, configure, open_desk, prose, threadkeep

# As people write them for Hermes: synchronous, with state, storage and tools of its own.
HERMES = """
import json, os, sqlite3, threading
from concurrent.futures import ThreadPoolExecutor
from agent.context_engine import ContextEngine
from agent.context_compressor import resolve_model_threshold
from .words import OPENING

HOME = os.environ["HERMES_HOME"]

class Ledger(ContextEngine):
    def __init__(self):
        self.lock, self.returned = threading.Lock(), []
        self.db = sqlite3.connect(os.path.join(HOME, "own.db"), check_same_thread=False)
        self.db.execute("CREATE TABLE IF NOT EXISTS said (text)")

    @property
    def name(self):
        return "ledger"

    def note(self, *event):
        with open(os.path.join(HOME, "events"), "a") as file:
            print(json.dumps(event), file=file)

    def on_session_start(self, session_id, **kwargs):
        self.note("start", session_id, kwargs.get("old_session_id"), kwargs["hermes_home"] == HOME)

    def on_session_end(self, session_id, messages):
        self.note("end", session_id)

    def on_session_reset(self):
        self.note("reset")

    def update_model(self, model, context_length, base_url="", api_key="", provider="", api_mode=""):
        self.threshold_tokens = context_length * resolve_model_threshold(model, {"fake": 0.4}, 0.9)

    def update_from_response(self, usage):
        self.last_prompt_tokens = usage["prompt_tokens"]

    def should_compress(self, prompt_tokens=None):
        return prompt_tokens >= self.threshold_tokens

    def compress(self, messages, current_tokens=None):
        from agent.auxiliary_client import call_llm

        given = [m["content"] for m in messages[: len(self.returned)]]
        assert given == self.returned, "not the list that was returned"
        self.db.executemany("INSERT INTO said VALUES (?)", [[m["content"]] for m in messages[1:-3]])
        self.db.commit()
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(call_llm, task="compression", messages=[{"role": "user", "content": "gist"}])
        system = {"role": "system", "content": messages[0]["content"].removesuffix(" Ledger.") + " Ledger."}
        summary = {"role": "user", "content": OPENING + asked.result().choices[0].message.content}
        result = [system, summary, *({"role": m["role"], "content": m["content"]} for m in messages[-4:])]
        self.returned = [m["content"] for m in result]
        return result

    def get_tool_schemas(self):
        return [{"name": "ledger_find", "description": "Find.", "parameters": {"type": "object"}}]

    def handle_tool_call(self, name, args, **kwargs):
        found = self.db.execute("SELECT count(*) FROM said WHERE instr(text, ?)", [args["text"]])
        return json.dumps({"found": found.fetchone()[0] > 0})

ENGINE = Ledger()

def register(ctx):
    ctx.register_context_engine(ENGINE)
    ctx.register_tool(name="other")
"""

SIMPLE = """
import sys, threading
from agent.context_engine import ContextEngine

class Simple(ContextEngine):
    name = "{name}"
    def update_from_response(self, usage): pass
    def should_compress(self, prompt_tokens=None): return prompt_tokens >= self.threshold_tokens
    def compress(self, messages, current_tokens=None, focus_topic=None):
        return [messages[0], {{"role": "user", "content": "the simple gist"}}, *messages[-2:]]
    {more}
"""


def simple(name="simple", more=""):
    return SIMPLE.format(name=name, more=more)


def add_folder(home, name, code, under="context_engine"):
    (folder := home.plugins / under / name).mkdir(parents=True)
    (folder / "__init__.py").write_text(code)
    (folder / "words.py").write_text("OPENING = 'Ledger says: '")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, code, group="threadkeep.plugins"):
        (info := tmp_path / "site" / f"{package}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{package} = {package}\n")
        (info.parent / f"{package}.py").write_text(code)
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.setenv("PYTHONPATH", str(info.parent))
        sys.modules.pop(package, None)

    return install


def using(home, model, engine, **compression):
    model.window = 16_000
    return configure(home, model, context={"engine": engine}, compression=compression)


REGISTER = "\ndef register(ctx): ctx.register_context_engine(Simple())"


async def test_a_folder_comes_before_a_package_and_a_package_before_our_own(home, install):
    async def source(name):
        return getattr(await find_engine(name, home.plugins), "source", None)

    assert (await source("lcm"), await source("nope")) == ("built in", None)
    install("their_lcm", simple("lcm") + REGISTER, "hermes_agent.plugins")
    assert await source("lcm") == "the installed package their_lcm"
    for name in ("lcm", "compressor"):
        add_folder(home, name, simple(name))
    assert (await source("lcm")).startswith("the folder") and await source(
        "compressor"
    ) == "built in"


async def test_no_plugin_turns_itself_on(home, model, install):
    ran = f"open({str(home.path / 'ran')!r}, 'w').close()\n"
    install("eager", ran + simple() + REGISTER)
    add_folder(home, "simple", ran + simple())
    add_folder(home, "listener", ran, under=".")
    async with open_desk(using(home, model, "compressor")) as desk:
        await desk.compact_times(1)
    assert model.summaries and not (home.path / "ran").exists()


async def test_the_command_lists_engines_with_their_sources_and_selects_one(home, install):
    install("packaged", simple("other") + REGISTER)
    add_folder(home, "lcm", simple("lcm"))
    add_folder(home, "broken", "import no_such_module")
    assert (await threadkeep("plugins", "other")).code == 0
    listing = (await threadkeep("plugins")).out
    assert re.search(r"\* other +the installed package packaged", listing)
    assert re.search(r"lcm +the folder .*\n(.*\n)*  lcm +built in, hidden", listing)
    for name, told in [("broken", "no_such_module"), ("nope", "No context engine is named")]:
        refused = await threadkeep("plugins", name)
        assert refused.code == 1 and told in refused.err and "Traceback" not in refused.err
    assert home.load().settings.context.engine == "other"


@both_modes
async def test_an_engine_written_for_hermes_works_unchanged(home, model, in_place, caplog):
    add_folder(home, "ledger", HERMES)
    async with open_desk(using(home, model, "ledger", in_place=in_place)) as desk:
        for text in ("the code is 4471", "/pin Be brief."):
            await desk.ask(text)
        await desk.compact_times(3)
        assert all(
            words in model.turns[-1].text for words in ("says: re: gist", "Be brief.", "Ledger.")
        )
        for chat, found in [("a", "true"), ("b", "false")]:
            model.script = [call("ledger_find", text="4471")]
            assert await desk.ask("find it", chat=chat) == f're: {{"found": {found}}}'
        await desk.ask("/new")
    events = list(map(json.loads, (home.engine_storage(1) / "events").read_text().splitlines()))
    rotations = [["start", e["session_id"], e["old_session_id"], True] for e in desk.events]
    assert events[0][0] == "start" and events[1:-2] == ([] if in_place else rotations)
    assert events[-2:] == [["end", desk.events[-1]["session_id"]], ["reset"]]
    assert "takes over" not in caplog.text and model.summaries == model.refused == []


@pytest.mark.parametrize("fault", ["1 / 0", "sys.exit()", "threading.Event().wait(30)"])
@pytest.mark.parametrize(
    "method",
    ["compress", "should_compress", "update_from_response", "on_session_start", "get_tool_schemas"],
)
async def test_an_engine_that_raises_or_hangs_costs_no_message(home, model, caplog, method, fault):
    add_folder(home, "simple", simple(more=f"def {method}(self, *args, **kwargs): {fault}"))
    async with open_desk(using(home, model, "simple", max_wait_seconds=1)) as desk:
        count = await desk.compact_times(1)
    assert [text[:8] for text in desk.sent] == ["re: mark"] * count
    assert f"simple engine failed in {method}, so the built-in takes over" in caplog.text


@pytest.mark.parametrize("code", ["1 / 0", "def (", "nothing = 1"])
async def test_a_plugin_that_does_not_load_is_named_at_start_up(home, model, code):
    add_folder(home, "bad", code)
    async with open_desk(using(home, model, "bad")) as desk:
        assert await desk.ask("hi") == "re: hi"
    assert any(
        "context_engine/bad" in line and "compressor is used" in line for line in desk.banner
    )


async def test_an_installed_engine_made_at_import_is_not_shared(home, model, install):
    counting = "def get_tool_schemas(self):\n        self.asked = getattr(self, 'asked', 0) + 1\n        return [{'name': f'tool{self.asked}'}]"
    once = "\nONE = Simple()\ndef register(ctx): ctx.register_context_engine(ONE)"
    install("single", simple(more=counting) + once)
    async with open_desk(using(home, model, "simple")) as desk:
        for chat in "ab":
            await desk.ask("hi", chat=chat)
    assert all("tool1" in seen.text for seen in model.turns)


async def test_an_enabled_plugin_hears_every_compaction(home, model):
    log = home.path / "heard"
    listener = f"lambda **e: print(e['in_place'], file=open({str(log)!r}, 'a'), flush=True)"
    add_folder(
        home, "ear", f"def register(ctx): ctx.register_hook('session:compress', {listener})", "."
    )
    model.window = 8_000
    async with open_desk(configure(home, model, plugins={"enabled": "ear, typo"})) as desk:
        for chat in "ab":
            await desk.compact_times(1, chat)
    assert log.read_text() == "True\nTrue\n" and any("names typo" in line for line in desk.banner)


async def test_a_summary_is_handed_on_at_every_change_of_engine(home, model):
    add_folder(home, "simple", simple())
    model.summary = lambda seen: f"## Goal\n{'the simple gist' * ('the simple gist' in seen.text)}"
    for engine in ("simple", "compressor", "lcm", "compressor"):
        async with open_desk(using(home, model, engine)) as desk:
            await desk.compact_times(1)
        assert "the simple gist" in model.turns[-1].text
    assert model.refused == []


async def test_the_manuals_plugin_works(home, model, caplog):
    page = (ROOT / "docs/engines.md").read_text(encoding="utf-8")
    add_folder(home, "brief", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    async with open_desk(using(home, model, "brief")) as desk:
        await desk.compact_times(2)
        assert (await desk.ask(prose(5))).startswith("re: ")
    assert "So far: re: Sum this up" in model.turns[-1].text
    assert caplog.text.count("brief freed") == 2 and "takes over" not in caplog.text
