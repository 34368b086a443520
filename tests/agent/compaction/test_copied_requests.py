"""A very small model copies the request that it is sent. That is no summary."""

import pytest

from agent.compaction import prompts
from agent.compaction.budget import CompactionPolicy, compute_budget
from agent.compaction.job import CompactionJob
from agent.compaction.summary import Summariser, SummaryFailed
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Reply
from tests.support import assistant, exchanges, prose, user

WINDOW = 4_096
BLANK_FORM = prompts.SECTIONS[prompts.SECTIONS.index("## Goal") :].rpartition("\n\n")[0]
PARAGRAPH = "Mia and Tom fly to Lisbon on 14 May, and have 1,800 euros to spend there. " * 3
ADVICE = f"**Hotels**\n{prose(80)}"
CHAT = [user("Where shall we stay?"), assistant(ADVICE)]


class SmallModel:
    """Gives one answer when it is shown the form, and another when it is not."""

    def __init__(self, to_form, otherwise=PARAGRAPH):
        self.answers = {True: to_form, False: Reply(otherwise)}
        self.shown_form = []
        self.asked = []

    async def stream(self, endpoint, request):
        system, asked = (message["content"] for message in request.messages)
        self.shown_form.append("## Goal" in system)
        self.asked.append(asked)
        yield self.answers[self.shown_form[-1]]

    async def summarise(self, span):
        model = Model(Endpoint.of("local", "small"), ModelLimits(WINDOW), self.stream)
        job = CompactionJob(span, compute_budget(CompactionPolicy(), "small", WINDOW))
        return await Summariser(model).summarise(span, "", job)


@pytest.mark.parametrize(
    "copy",
    [
        Reply(BLANK_FORM),
        Reply(f"{BLANK_FORM}\n\n{BLANK_FORM[:-10]}", stop="length"),
        Reply(f"<earlier-notes>\n{BLANK_FORM}\n</earlier-notes>"),
        Reply("## Goal\nA trip.\n\n<transcript>\nUSER: Where shall we stay?\n</transcript>"),
        Reply(ADVICE),
        Reply(f"USER: Where shall we stay?\n\nASSISTANT: {ADVICE[:50]}", stop="length"),
    ],
)
async def test_after_a_copy_the_model_is_asked_for_a_paragraph_with_no_form(copy):
    model = SmallModel(copy)
    assert await model.summarise(CHAT) == PARAGRAPH.strip()
    assert model.shown_form == [True, False]


async def test_later_chunks_go_without_the_form_and_with_the_paragraph_so_far():
    model = SmallModel(Reply(BLANK_FORM))
    await model.summarise(exchanges(20))
    _, *plain = model.asked
    assert len(plain) > 1 and model.shown_form.count(True) == 1
    assert all(f"question {n} " in "".join(plain) for n in range(1, 20))
    assert all(PARAGRAPH.strip() in asked for asked in plain[1:])


@pytest.mark.parametrize("answer", [BLANK_FORM, ADVICE, "Sorry, I cannot."])
async def test_a_model_that_writes_no_paragraph_either_has_failed(answer):
    model = SmallModel(Reply(BLANK_FORM), answer)
    with pytest.raises(SummaryFailed):
        await model.summarise(CHAT)
    assert len(model.asked) <= 4


@pytest.mark.parametrize(
    "summary",
    [
        BLANK_FORM.replace("What the user is after.", "A hotel in Lisbon."),
        "## Goal\nParse the <transcript> tag:\n```xml\n<transcript>\n```",
    ],
)
async def test_a_summary_may_have_empty_sections_and_speak_of_our_tags(summary):
    assert await SmallModel(Reply(summary)).summarise(CHAT) == summary
