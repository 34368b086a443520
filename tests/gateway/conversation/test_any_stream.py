"""However a stream is bent and wherever it is cut, the user gets all the text or a plain error."""

import random
import re

import pytest

from agent.providers.errors import ProviderError
from agent.providers.wire import Request
from tests.fakes.models import Say
from tests.fakes.models.habits import FRAMINGS, HABITS, as_it_should_be
from tests.support import configure, connect, open_desk, user

PROTOCOLS = {"custom": "chat/completions", "anthropic": "messages", "openai": "responses"}
WORDS = [
    "tea",
    "Grüße",
    "東京",
    "🙂",
    "a<b",
    "{x}",
    "[1]",
    "data:",
    "[DONE]",
    '"q"',
    "`<think>`",
    "\n",
]
THINKING = ["{}", "{}", "<think>Hm.</think>{}", "Hm.\n</think>\n\n{}"]
CALLS = [("list_files", {"path": "."})]
CALL_AS_TEXT = '<tool_call>{"name": "list_files", "arguments": {}}</tool_call>'
PLAIN_ERROR = re.compile(r"⚠️ (The reply from .* was cut short|.* not as a model server does)\.")
TURNS = 25
TRIES = 6  # For one reply.


def sentence(chance, opening):
    return " ".join([opening, *chance.choices(WORDS, k=chance.randrange(1, 12)), "end."])


def tries(chance, protocol, text, calls=()):
    """One reply as it is sent each time: bent at random, and cut a random number of times."""
    habits = [habit for habit in HABITS[protocol] if chance.random() < 0.3]
    bend = {"habits": habits, "framing": chance.choice(FRAMINGS), "thinking": "Hm."}
    cuts = [chance.random() for _ in range(chance.choice([0, 1, 2, TRIES]))]
    written = chance.choice(THINKING).format(text)
    return [Say(written, list(calls), cut_at=cut, **bend) for cut in [*cuts, None]]


def play(steps):
    """A script that goes on to its next step once a request shows that the last has arrived.

    A server that has cut every try of a reply cuts the probe that follows too.
    """
    sizes = []

    def answer(seen):
        if "Say OK." in seen.text:
            return Say("OK", cut_at=0.5)
        if len(seen.blocks) not in sizes:
            sizes.append(len(seen.blocks))
        return steps[len(sizes) - 1].pop(0)

    return answer


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("seed", range(3))
async def test_all_the_text_or_a_plain_error_and_the_next_message_works(
    home, model, provider, seed
):
    chance = random.Random(f"{provider} {seed}")
    protocol = PROTOCOLS[provider]
    failures = 0
    async with open_desk(configure(home, model, provider)) as desk:
        for turn in range(TURNS):
            beside, answer = sentence(chance, "First"), sentence(chance, "Then")
            opening, expected = chance.choice(
                [
                    ([], [answer]),
                    ([(beside, CALLS)], [beside, answer]),
                    ([(CALL_AS_TEXT,)], [answer]),
                    ([("", CALLS), ("",)], [answer]),
                ]
            )
            steps = [tries(chance, protocol, *step) for step in [*opening, (answer,)]]
            model.otherwise = play(steps)
            desk.sent.clear()
            if PLAIN_ERROR.match(await desk.ask(f"question {turn}")):
                failures += 1
                assert desk.sent[:-1] in ([], expected[:-1])
            else:
                assert desk.sent == expected
            model.otherwise = "Still here."
            assert await desk.ask("hello?") == "Still here."
    assert 0 < failures < TURNS and model.refused == []


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_at_no_byte_does_a_cut_pass_for_a_whole_reply(model, provider):
    connected, size = connect(model, provider), []

    def measured(events):
        kind, body = as_it_should_be(events)
        size.append(len(body))
        return kind, body

    async def ask(cut_at):
        model.otherwise = Say("Grüße 🙂", [("ring", {"n": 12})], framing=measured, cut_at=cut_at)
        reply = await connected.complete(Request([user("hi")], retry_seconds=0))
        return reply.text, [call["function"] for call in reply.calls]

    whole = await ask(None)
    for byte in range(size[0]):
        try:
            assert await ask(byte / size[0]) == whole
        except ProviderError as error:
            assert "cut short" in str(error)
