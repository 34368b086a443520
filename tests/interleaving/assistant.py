"""What the fake model says, and the checks on its requests and its calls."""

import asyncio
import itertools
import re
import shlex
from collections import Counter, defaultdict
from math import inf

from aiohttp import web

from agent.history.repair import INTERRUPTED
from tests.fakes.models import SUMMARY, FakeModel, Say, call
from tests.fakes.server import Server
from tests.interleaving.reference import require

WINDOW = 8_000
_MARK = re.compile(r"\b[mc]\d+x\b")
_REQUEST = re.compile(r"^\[[^\]\n]*\]\n(?:⏰ )?([mr]\d+x)", re.MULTILINE)
_QUOTATIONS = re.compile(r"<quotations>.*?</quotations>", re.DOTALL)
_CALL = re.compile(r"\b[rk]\d+x\b")  # Each call's arguments hold a mark of its own.


class Assistant:
    """A model that does as each message asks, and the web site that its slow tool reads.

    Slow work lasts until `release`. The terminal's side effect is a line in the file `effects`.
    """

    def __init__(self, record, effects):
        self.wishes = {}  # What each message asks for, by mark.
        self.on_request = lambda: None
        self.model = FakeModel(WINDOW)
        self.model.windows["other-model"] = WINDOW + 2_000
        self.model.otherwise = self._respond
        self.model.summary = self._summarise
        self.model.facts = "## New Facts\n- Ada likes tea."
        self.site = Server()
        self.site.app.router.add_get("/{mark}/{call}", self._serve_page)
        self._record = record
        self._effects = effects
        self._serials = itertools.count(1)
        self._held = Counter()
        self._released = defaultdict(asyncio.Event)
        self._fetches = Counter()
        self._requests = []  # The message that each was for, and all the marks in it.
        self._finished = set()  # The calls whose real result has been in a request.
        self._forgotten = set()  # Those of them that were later of unknown outcome.
        effects.touch()

    def held_in(self, chat):
        """The messages of a chat whose slow work waits for `release`."""
        held = [mark for mark in +self._held if not self._released[mark].is_set()]
        return [mark for mark in held if self._record.chats[mark] is chat]

    def release(self, chat):
        for mark in self.held_in(chat):
            self._released[mark].set()

    async def _hold(self, mark):
        self._held[mark] += 1
        try:
            await self._released[mark].wait()
        finally:
            self._held[mark] -= 1

    async def _serve_page(self, request):
        self._fetches[mark := request.match_info["mark"]] += 1
        await self._hold(mark)
        return web.Response(text="The page says little. " * 60)

    # Replies

    def _summarise(self, seen):
        """It names every mark that it is given, so that none can return unseen in a summary."""
        marks = sorted(set(_MARK.findall(seen.text)))
        self._record.read.update(marks)
        self._record.summarised.update(marks)
        return f"{SUMMARY}\nThey said {' '.join(marks[-40:])}."

    def _respond(self, seen):
        self.on_request()
        mark, has_result = _latest_request(seen)
        marks = set(_MARK.findall(seen.text))
        self._record.read.update(marks)
        self._requests.append((mark, marks))
        self._note_results(seen, mark)
        serial = next(self._serials)
        wish = self.wishes.get(mark)
        if not has_result and (calling := self._call(wish, mark, serial, seen)):
            self._record.used_tools.add(mark)
            return calling
        pause = (lambda: self._hold(mark)) if wish == "slow reply" else None
        return Say(f"Answer {serial} to {mark} ends here", before_the_end=pause)

    def _call(self, wish, mark, serial, seen):
        match wish:
            case "slow tool":
                return call("web_fetch", url=f"{self.site.url}/{mark}/k{serial}x")
            case "terminal" if '"terminal"' in seen.blocks[0].text:
                effect = f"echo {mark} >> {shlex.quote(str(self._effects))}"
                return call("terminal", command=f"{effect}; sleep 0.05 # k{serial}x")
            case "reminder" | "task":
                self._record.chats[f"r{serial}x"] = self._record.chats[mark]
                if wish == "task":
                    self._record.tasks.add(f"r{serial}x")
                return call("remind", text=f"r{serial}x", in_minutes=0.005, is_task=wish == "task")

    def _note_results(self, seen, latest):
        for asked, result in itertools.pairwise(seen.blocks):
            named = _CALL.search(asked.text)
            if not (named and (asked.role, result.role) == ("call", "result")):
                continue
            mark = named[0]
            if INTERRUPTED in result.text:
                self._forgotten |= {mark} & self._finished
            elif mark not in self._finished:
                self._finished.add(mark)
                if result.text.startswith("Set: "):
                    self._record.chats[mark].note_reminder(mark)

    # Checks

    def check_requests(self):
        require(not self.model.refused, f"the model refused a request: {self.model.refused}")
        require(not self._forgotten, f"the result of {self._forgotten} became unknown")
        self.model.requests.clear()

    def check_record(self):
        """The checks that need every reply so far to have arrived."""
        for latest, marks in self._requests:
            self._check_context(latest, marks)
        self._requests.clear()
        runs = Counter(self._effects.read_text().split())
        for mark, count in runs.items():
            require(count <= self._record.grants[mark], f"the call of {mark} ran unapproved")
        for mark, count in (runs + self._fetches).items():
            require(count <= 1 + self._record.retries[mark], f"the call of {mark} ran twice")
        self._record.counts["commands run in the terminal"] = runs.total()

    def _check_context(self, latest, marks):
        require(latest, f"a request had no message to answer, beside {sorted(marks)}")
        chat = self._record.chats[latest]
        foreign = {mark for mark in marks if self._record.chats[mark] not in (chat, chat.partner)}
        require(not foreign, f"the request for {latest} had {foreign} from another conversation")
        if latest.startswith("m"):
            step = int(latest[1:-1])
            undone = {mark for mark in marks if self._record.taken_back.get(mark, inf) <= step}
            require(not undone, f"the request for {latest} had {undone}, which was taken back")


def _latest_request(seen):
    """The mark of the message that is to be answered, and whether a tool has run for it."""
    has_result = False
    for block in reversed(seen.blocks):
        has_result |= block.role == "result"
        if block.role == "user" and (marks := _REQUEST.findall(_QUOTATIONS.sub("", block.text))):
            return marks[-1], has_result
    return None, has_result
