"""The setup and the steps that a seed stands for. Nothing here depends on how a run goes."""

import random
from dataclasses import dataclass, replace

from gateway.commands.table import COMMANDS
from tests.fakes import discord
from tests.interleaving.commands import uses_of


@dataclass(frozen=True)
class Place:
    """A chat, and the people who write in it."""

    name: str
    platform: str
    id: int
    people: tuple[int, ...]

    @property
    def private(self):
        return len(self.people) == 1


ADA = Place("ada", "telegram", 11, (11,))
ADA_ON_DISCORD = Place("ada-dm", "discord", discord.direct_channel(21), (21,))  # Linked to ADA.
BOB = Place("bob", "telegram", 12, (12,))  # He erases his data.
GROUP = Place("group", "telegram", -100, (13, 14))
CHANNEL = Place("channel", "discord", discord.CHANNEL, (22, 23))
PLACES = [ADA, ADA_ON_DISCORD, BOB, GROUP, CHANNEL]


@dataclass(frozen=True)
class Setup:
    """How the processes are configured. Any four seeds in a row cover both modes and engines."""

    in_place: bool
    engine: str
    provider: str
    workers: int  # With none, it is one process on SQLite.

    @classmethod
    def of(cls, seed, postgres):
        chance = random.Random(seed)
        return cls(
            in_place=seed % 2 == 0,
            engine=["compressor", "lcm"][(seed + 1) // 2 % 2],
            provider=chance.choice(["anthropic", "custom"]),
            workers=chance.choice([1, 2, 2]) if postgres else 0,
        )


@dataclass(frozen=True)
class Step:
    """One thing that happens. `Run` has a method for each kind."""

    kind: str
    place: Place | None = None
    person: int = 0
    detail: str = ""
    argument: str = ""
    reply: str | None = None  # A command's, as a pattern.
    delay: float = 0  # Seconds before it.
    number: int = 0

    def __str__(self):
        where = f"{self.place.name}:{self.person}" if self.place else ""
        return f"{self.number:4} {where:11}{self.kind} {self.detail} {self.argument}".rstrip()


# What a message asks of the model, and how often.
_MESSAGES = {"plain": 5, "long": 5, "slow reply": 1, "slow tool": 2, "reminder": 1, "task": 1}
_ERRORS = ["429", "500", "502", "refuse 400", "refuse 404", "refuse 413", "disconnect"]
_TRAPPED_TABLES = [
    "approvals",
    "compactions",
    "inbox",
    "messages",
    "outbox",
    "previews",
    "reminders",
    "set_aside",
    "standing",
]
_EPISODES_IN_A_ROUND = 10
_MAX_KILLS_IN_A_ROUND = 3  # After four, turns that were cut short would rightly run one at a time.


def plan(seed, setup, rounds):
    """The steps of a run: rounds of episodes, each round ending once every chat is answered."""
    return _Planner(seed, setup).plan(rounds)


class _Planner:
    """An episode is a few steps in one chat. Those of different chats are shuffled together."""

    def __init__(self, seed, setup):
        self._chance = random.Random(seed)
        self._processes = ["gateway", *(f"worker {n}" for n in range(setup.workers))]
        self._steps = []
        self._latest_command = {}  # By place, unless a message has come since.

    def plan(self, rounds):
        self._greet_everyone()
        names = self._chance.sample(list(COMMANDS), len(COMMANDS))
        special = {self._chance.randrange(rounds): self._link}
        for number in range(rounds):
            episodes = [self._command(name) for name in names[number::rounds]]
            episodes += [self._any_episode() for _ in range(_EPISODES_IN_A_ROUND)]
            episodes += [special[number]()] if number in special else []
            episodes += [self._erase()] if number == rounds // 2 else []
            trapped, *killed = self._chance.sample(episodes, self._kills())
            for episode in killed:
                self._add_kill(episode)
            trapped.insert(0, Step("trap", detail=self._chance.choice(_TRAPPED_TABLES)))
            self._interleave(episodes)
            self._add(Step("settle"))
        self._greet_everyone()
        return self._steps

    def _greet_everyone(self):
        for place in PLACES:
            self._add(self._message(place, "plain"))
        self._add(Step("settle"))

    def _kills(self):
        return self._chance.randint(2, _MAX_KILLS_IN_A_ROUND)

    def _add_kill(self, episode):
        """Kill a process shortly after one of the steps, or at the next post or model call."""
        moment = self._chance.choice(["soon", "at a post", "at a request"])
        victim = "gateway" if moment == "at a post" else self._chance.choice(self._processes)
        kill = Step("kill", detail=victim, argument=moment, delay=self._chance.uniform(0, 0.03))
        causes = [n for n, step in enumerate(episode) if step.kind != "wait"]
        episode.insert(self._chance.choice(causes) + 1, kill)

    def _interleave(self, episodes):
        """Up to three episodes are under way at once. A kill stays right behind its step."""
        self._chance.shuffle(episodes)
        while episodes:
            episode = self._chance.choice(episodes[:3])
            self._add(episode.pop(0))
            while episode and episode[0].kind == "kill":
                self._add(episode.pop(0))
            episodes = [each for each in episodes if each]

    def _add(self, step):
        if step.kind == "command":
            self._keep_replies_apart(step)
            self._latest_command[step.place] = step.detail
        elif step.kind == "message":
            self._latest_command.pop(step.place, None)
        number = len(self._steps) + 1
        argument = step.argument.format(
            title=f"t{number}x",
            old_title=f"t{self._earlier(step.place, 'title')}x",
            topic=f"zebra{self._earlier(step.place, 'plain', 'long')}",
        )
        delay = step.delay or self._chance.choice([0, 0, self._chance.uniform(0, 0.05)])
        self._steps.append(replace(step, number=number, argument=argument, delay=delay))

    def _keep_replies_apart(self, step):
        """Put a message between two commands whose replies could be mistaken for each other."""
        latest = self._latest_command.get(step.place)
        if latest == "retry" or latest == step.detail != "undo":
            self._add(self._message(step.place, "plain"))

    def _earlier(self, place, *details):
        """The number of one of the last few such steps in that chat."""
        found = [s.number for s in self._steps if s.place == place and s.detail in details]
        return self._chance.choice(found[-3:] or [0])

    # Steps

    def _step(self, kind, place, detail="", argument="", reply=None):
        return Step(kind, place, self._chance.choice(place.people), detail, argument, reply)

    def _message(self, place, wish=None):
        wish = wish or self._chance.choices(list(_MESSAGES), _MESSAGES.values())[0]
        return self._step("message", place, wish, "{topic}" if wish == "question" else "")

    def _use(self, name, place):
        argument, reply = self._chance.choice(list(uses_of(name, place.private).items()))
        return self._step("command", place, name, argument, reply)

    def _maybe(self, *steps):
        return [step for step in steps if self._chance.random() < 0.5]

    # Episodes

    def _any_episode(self):
        episodes = [self._talk, self._approval, self._work, self._fill, self._error, self._go_back]
        return self._chance.choice(episodes)(self._chance.choice(PLACES))

    def _command(self, name):
        private = COMMANDS[name].private and self._chance.random() < 0.8
        place = self._chance.choice([each for each in PLACES if each.private or not private])
        before = ["title", "new"] if name == "resume" else []
        uses = [self._use(each, place) for each in [*before, name]]
        return [*self._maybe(self._message(place)), *uses, *self._maybe(self._step("wait", place))]

    def _talk(self, place):
        chatter = [] if place.private else [self._step("chatter", place)]
        steps = [self._message(place), self._message(place), *chatter, self._message(place)]
        return [*steps, self._step("wait", place)]

    def _approval(self, place):
        """A call that is approved, denied, stopped or left waiting."""
        endings = [[self._step("decide", place, each)] for each in ("approve", "approve", "deny")]
        ending = self._chance.choice([*endings, [self._use("stop", place)], []])
        asking = [self._message(place, "terminal"), self._step("wait", place)]
        return [*asking, *self._maybe(self._message(place)), *ending]

    def _work(self, place):
        """Slow work, with more arriving meanwhile."""
        slow = self._message(place, self._chance.choice(["slow tool", "slow tool", "slow reply"]))
        meanwhile = self._maybe(self._message(place), self._use("compress", place))
        ending = self._chance.choice([self._step("release", place), self._use("stop", place)])
        return [slow, self._step("wait", place), *meanwhile, ending]

    def _fill(self, place):
        """Enough for a compaction, and then a slow tool while the next summary is prepared."""
        steps = [self._message(place, "long") for _ in range(self._chance.randint(4, 7))]
        return [*steps, self._message(place, "slow tool"), self._step("wait", place)]

    def _error(self, place):
        error = self._step("error", place, self._chance.choice(_ERRORS))
        return [error, self._message(place, "plain"), self._message(place)]

    def _go_back(self, place):
        """Take something back, and then give it ways to return."""
        said = [self._message(place, "long") for _ in range(3)]
        back = [self._use(name, place) for name in ("compress", "undo", "undo", "retry")]
        after = [self._use(name, place) for name in ("uncompress", "compress")]
        steps = [*said, *self._maybe(*back), self._use("undo", place), *self._maybe(*after)]
        return [*steps, self._message(place, "question"), self._step("wait", place)]

    def _link(self):
        return [self._step("link", ADA_ON_DISCORD), self._message(ADA)]

    def _erase(self):
        return [self._step("erase", BOB), self._message(BOB, "question")]
