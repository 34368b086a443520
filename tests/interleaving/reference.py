"""The reference model: what each chat is owed, and in which order.

Every message and command gets one reply, in the order in which they were sent. The exceptions are
those that the docs state:

- /stop ends the messages before it, and the commands that may take long, without an answer.
- A person's next message joins a turn that is running tools, and shares its reply.
- A post that Telegram took just before a kill can arrive twice.
- An answer that the platform refuses for good is replaced by a notice, which may come later.
- /stop can end a task that has fallen due.
- Questions, verdicts and reminders do not wait for a turn's end.
"""

import re
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import islice

from gateway.commands.table import COMMANDS
from tests.interleaving.commands import NO_REQUEST

ANSWER = re.compile(r"Answer \d+ to ([mr]\d+x) ends here")
_QUESTION = re.compile(r"Run this with no sandbox\?.*?(m\d+x)", re.DOTALL)
_REMINDER = re.compile(r"(?:⏰ |Answer \d+ to )(r\d+x)")
_UNSENT = "⚠️ A reply could not be sent"
_SHORTEST_LIMIT = 2_000  # A longer reply may come in parts.


class Broken(AssertionError):
    """The product has done what the reference does not allow."""


def require(condition, complaint):
    if not condition:
        raise Broken(complaint)


@dataclass
class Sent:
    """A message or command that awaits its reply."""

    number: int
    person: int
    command: str = ""
    argument: str = ""
    reply: str | None = None  # A pattern, unless it follows from the state.
    is_stopped: bool = False

    @property
    def mark(self):
        return f"m{self.number}x"

    def __str__(self):
        return f"/{self.command} of step {self.number}" if self.command else self.mark


@dataclass
class Question:
    """A request for approval that has been posted."""

    code: str
    mark: str
    person: int


@dataclass
class Session:
    title: str = ""
    requests: list = field(default_factory=list)  # The marks that /undo would take, last first.
    marks: set = field(default_factory=set)  # All that it has ever had.


class Conversation:
    def __init__(self):
        self.current = Session()
        self.sessions = [self.current]

    def start_session(self):
        self.current = Session()
        self.sessions.append(self.current)

    def titled(self, title):
        return next((each for each in self.sessions if each.title == title), None)


@dataclass
class Record:
    """What has happened so far, by mark. The chats and the assistant both write and read it."""

    rotates: bool  # Each compaction starts a session, whose title gets a number.
    chats: dict = field(default_factory=dict)  # Where it was said.
    people: dict = field(default_factory=dict)  # Who said it.
    read: set = field(default_factory=set)  # It has been in a request.
    summarised: set = field(default_factory=set)
    used_tools: set = field(default_factory=set)
    tasks: set = field(default_factory=set)  # The reminders that the model answers.
    taken_back: dict = field(default_factory=dict)  # With the step of the /undo or /erase.
    retries: Counter = field(default_factory=Counter)
    grants: Counter = field(default_factory=Counter)
    counts: Counter = field(default_factory=Counter)  # Of events, by kind.


class ChatReference:
    """One chat. It is told what is sent, and raises `Broken` at a post that is not owed."""

    def __init__(self, place, record):
        self.place = place
        self.conversation = Conversation()
        self.partner = None  # The chat that it is linked to.
        self.waiting = deque()
        self.verdicts = deque()  # The replies that /approve and /deny are owed.
        self.refusals = 0  # How many refused answers it has yet to be told of.
        self.question = None
        self.reminders = set()  # Those that have to fire.
        self.repeats = 0  # How many posts a kill may double.
        self.last_post = ""
        self.last_reply = ""
        self._record = record
        self._codes = set()
        self._fired = set()
        self._cancelled_by = set()  # The commands of this round that may keep one from firing.
        self._may_continue = False

    @property
    def owed(self):
        return [
            *map(str, self.waiting),
            *self.verdicts,
            *self.reminders,
            *[_UNSENT] * self.refusals,
        ]

    @property
    def is_stopping(self):
        return any(sent.command == "stop" for sent in self.waiting)

    # What is sent

    def note_message(self, number, person):
        self.waiting.append(sent := Sent(number, person))
        self._record.chats[sent.mark] = self
        self._record.people[sent.mark] = person

    def note_chatter(self, mark):
        self._record.chats[mark] = self
        self.conversation.current.marks.add(mark)

    def note_command(self, sent):
        if sent.command in ("approve", "deny"):
            self.verdicts.append(sent.reply)
            return
        if sent.command == "stop":
            for earlier in self.waiting:
                earlier.is_stopped = not earlier.command or COMMANDS[earlier.command].interruptible
        if sent.command == "stop" or (sent.command == "reminders" and sent.argument):
            for chat in filter(None, [self, self.partner]):
                chat._cancelled_by.add(sent.command)
                chat.reminders = set(filter(chat._has_to_fire, chat.reminders))
        self.waiting.append(sent)

    def note_reminder(self, mark):
        self._record.chats[mark] = self
        if self._has_to_fire(mark):
            self.reminders.add(mark)

    def _has_to_fire(self, mark):
        """/stop can end a task, which is a turn, but no plain reminder."""
        may_be_stopped = "stop" in self._cancelled_by and mark in self._record.tasks
        return not (may_be_stopped or "reminders" in self._cancelled_by or mark in self._fired)

    def note_settled(self):
        self.repeats = 0
        self._cancelled_by.clear()

    # What arrives

    def hear(self, text, code=None):
        """Take in a post. `code` is that of its Approve button."""
        if text == self.last_post and self.repeats and not self._is_next(text):
            self.repeats -= 1
            self._record.counts["posts doubled by a kill"] += 1
        elif self._hear_aside(text, code) or self._is_next_part(text):
            pass
        else:
            self._hear_reply(text)
        self.last_post = text

    def _is_next(self, text):
        """Whether something that is owed next would have this very text."""
        patterns = [_UNSENT] if self.refusals else []
        patterns += islice(self.verdicts, 1)
        patterns += map(self._reply_to, islice(self.waiting, 1))
        return any(re.match(pattern, text) for pattern in patterns)

    def _hear_aside(self, text, code):
        """Take in a post that has no place in the order of replies, if it is one."""
        if asked := _QUESTION.match(text):
            require(code not in self._codes, f"the question about {asked[1]} came twice")
            self._codes.add(code)
            self.question = Question(code, asked[1], self._record.people[asked[1]])
        elif fired := _REMINDER.match(text):
            require(fired[1] not in self._fired, f"{fired[1]} fired twice")
            self._fired.add(fired[1])
            self.reminders.discard(fired[1])
            self._record.counts["reminders fired"] += 1
        elif self.verdicts and re.match(self.verdicts[0], text):
            self.verdicts.popleft()
        elif self.refusals and text.startswith(_UNSENT):
            self.refusals -= 1
        else:
            return False
        return True

    def _is_next_part(self, text):
        is_long = len(self.last_post) + len(text) > _SHORTEST_LIMIT - 100
        is_reply = any(re.match(self._reply_to(sent), text) for sent in self.waiting)
        return self._may_continue and is_long and not (is_reply or ANSWER.match(text))

    def _hear_reply(self, text):
        """Find what the post answers. Whatever waits before that needs an excuse."""
        is_joining = False
        while True:
            require(self.waiting, f"nothing was owed, and this came: {text[:200]!r}")
            sent = self.waiting.popleft()
            if re.match(pattern := self._reply_to(sent), text):
                break
            is_joining = self._shares_next_reply(sent, is_joining)
            require(
                is_joining or sent.is_stopped,
                f"{sent} was owed {pattern!r}, and this came: {text[:200]!r}",
            )
            self._record.counts["messages joined" if is_joining else "messages stopped"] += 1
            self._apply(sent, "")
        self._apply(sent, text)
        self.last_reply = text
        self._may_continue = sent.command in ("context", "help", "search")
        self.question = None  # Any turn that asked it is over.

    def _shares_next_reply(self, sent, is_joining):
        mark = self._mark_answered_by(sent)
        following = self.waiting[0] if self.waiting else None
        steers = following and not following.command and following.person == sent.person
        has_step = is_joining or mark in self._record.used_tools
        return bool(steers and has_step and mark in self._record.read)

    def _mark_answered_by(self, sent):
        if not sent.command:
            return sent.mark
        return self._last_request if sent.command == "retry" else None

    # The state of the conversation

    @property
    def _last_request(self):
        return next(reversed(self.conversation.current.requests), None)

    def _reply_to(self, sent):
        """The pattern with which the reply begins, if its turn is now."""
        match sent.command:
            case "":
                return rf"Answer \d+ to {sent.mark} ends here$"
            case "retry":
                return self._going_back(r"Answer \d+ to {} ends here$")
            case "undo":
                return self._going_back("Taken back, with its answer: {} ")
            case "title":
                return f"Title: {sent.argument}$"
            case "resume":
                return self._resuming(sent.argument)
        return sent.reply

    def _going_back(self, pattern):
        """No command goes back past a summary, and the reference does not know where one stands."""
        if not self._last_request:
            return NO_REQUEST
        has_summary = self.conversation.current.marks & self._record.summarised
        return pattern.format(self._last_request) + (f"|{NO_REQUEST}" if has_summary else "")

    def _resuming(self, title):
        session = self.conversation.titled(title)
        if session is self.conversation.current:
            return "That is the current session"
        number = r"( #\d+)?" if self._record.rotates else ""
        return f"Back in: {title}{number}$" if session else "No session of this chat matches"

    def _apply(self, sent, reply):
        conversation = self.conversation
        session = conversation.current
        match sent.command:
            case "":
                session.requests.append(sent.mark)
                session.marks.add(sent.mark)
            case "retry":
                self._record.retries[self._last_request] += 1
            case "undo" if reply.startswith("Taken back"):
                self._record.taken_back[session.requests.pop()] = sent.number
            case "title":
                session.title = sent.argument
            case "new":
                conversation.start_session()
            case "resume":
                conversation.current = conversation.titled(sent.argument) or session
            case "link" if sent.argument:
                self.partner.conversation.sessions += conversation.sessions
                self.conversation = self.partner.conversation
            case "erase" if sent.argument:
                for mark in set().union(*(each.marks for each in conversation.sessions)):
                    self._record.taken_back.setdefault(mark, sent.number)
                self.conversation = Conversation()
