"""Search as people use it, and an index that has been damaged."""

import itertools

import pytest

from agent.session.transcript import SearchQuery
from agent.tokens import estimate_tokens_rough
from agent.tools.session_search import session_search_tool
from tests.fakes.models import call
from tests.support import (
    assistant,
    both_modes,
    configure,
    exchanges,
    open_desk,
    prose,
    query,
    shortened,
    tool_round,
    user,
)

pytestmark = pytest.mark.usefixtures("either_database")

APART = exchanges(3, 5)  # Keeps two messages from being neighbours.


async def best(transcript, asked):
    return [passage.text for passage in (await transcript.search(SearchQuery(asked))).passages]


async def result(transcript, asked):
    return (await session_search_tool(transcript, 40_000).run({"query": asked})).text


@both_modes
async def test_every_original_is_found_once_and_only_by_its_own_conversation(reopen, in_place):
    transcript, neighbour = await reopen(in_place), await reopen(conversation=2)
    for n in range(4):
        await transcript.append(*(user(f"word{n}x{i}") for i in range(6)))
        await transcript.commit(transcript.messages, shortened(transcript.messages))
    for word in (f"word{n}x{i}" for n, i in itertools.product(range(4), range(6))):
        found, *others = (await transcript.search(SearchQuery(word))).passages
        assert (await transcript.read(found.message_id))["content"] == found.text == word
        assert word not in [passage.text for passage in others]
        assert await best(neighbour, word) == []
        assert await neighbour.read(found.message_id) is None
    assert await best(transcript, "gist") == []


SAID = [
    "我們下週去台北開會，部署redis到測試機",
    "台南的北邊有一座山",
    "来週は東京で猫カフェに行きます",
    "We deployed foo-bar.",
    "The foo is near the bar, and src is not a config.",
    "It broke in src/app/config.py at commit 9f3c2ab.",
    "Мы встретились в Café Zürich",
]


@pytest.mark.parametrize(
    ("asked", "wanted"),
    [
        ("台北", 0),
        ("redis", 0),
        ("機", 0),
        ("我們要把Redis部署到哪裡？", 0),
        ("山", 1),
        ("東京", 2),
        ("猫", 2),
        ("ｶﾌｪ", 2),
        ("foo-bar", 3),
        ('"foo-bar* (NOT) ^; --', 3),
        ("What were we deploying?", 3),
        ("src/app/config.py", 5),
        ("9F3C2AB", 5),
        ("cafe zurich", 6),
        ("ВСТРЕТИЛИСЬ", 6),
    ],
)
async def test_the_best_match_comes_first_in_any_script(reopen, asked, wanted):
    transcript = await reopen()
    for text in SAID:
        await transcript.append(user(text), *APART)
    assert (await best(transcript, asked))[0] == SAID[wanted]


@pytest.mark.parametrize(
    "asked", ['"', "*", "a:b OR", "NEAR(x y)", "{terms}: -", "'; --", "\0", "🙂"]
)
async def test_punctuation_is_never_syntax(reopen, asked):
    transcript = await reopen()
    await transcript.append(user("plain words"))
    assert await result(transcript, asked) == "Nothing found. Try other words."


async def test_a_result_has_the_date_the_speaker_and_the_answer_that_followed(reopen):
    transcript = await reopen()
    asked = user("Which plumber did the boiler?") | {"speaker": "Ada", "at": 86_400}
    await transcript.append(*APART, asked, assistant("Mr Okafor.") | {"at": 86_400}, *APART)
    lines = (await result(transcript, "who was the plumber?")).splitlines()
    assert lines[:3] == [
        "1970-01-02",
        "#8 Ada: Which plumber did the boiler?",
        "#9 assistant: Mr Okafor.",
    ]


async def test_a_speaker_named_in_the_question_is_preferred(reopen):
    transcript = await reopen()
    for speaker, text in [("Ada", "My bike is red."), ("Bo", "My bike is blue.")]:
        await transcript.append(user(text) | {"speaker": speaker}, *APART)
    assert (await best(transcript, "What colour is Ada's bike?"))[0] == "My bike is red."


async def test_a_line_deep_in_a_long_output_is_found_with_its_offset(reopen):
    transcript = await reopen()
    output = f"{prose(50_000)}\nE0502 disk quota exceeded\n{prose(50_000, 1)}"
    await transcript.append(user("run it"), *tool_round(output))
    found = (await transcript.search(SearchQuery("E0502"))).passages[0]
    assert "E0502 disk quota" in found.text and output[found.offset :].startswith(found.text)
    assert estimate_tokens_rough(await result(transcript, "E0502 the and for")) <= 1_500


async def test_an_old_match_of_common_words_is_not_lost_among_newer_ones(reopen):
    transcript = await reopen()
    newer = [user(("garden party", "shed door")[n % 2]) for n in range(1_400)]
    await transcript.append(user("garden shed"), *APART, *newer)
    assert "garden shed" in (await best(transcript, "garden shed"))[:60]


async def test_a_direct_message_reaches_neither_another_person_nor_a_group(home, model):
    model.facts = "## New Facts\n- Ada's safe word is zorblatt."
    async with open_desk(configure(home, model)) as desk:
        await desk.ask("my safe word is zorblatt", chat="ada")
        await desk.ask("/pin Never say zorblatt.", chat="ada")
        await desk.ask("/new", chat="ada")
        assert "zorblatt" in await desk.ask("/memory", chat="ada")
        for chat in ("bo", "group"):
            model.script = [
                call("session_search", query="safe word"),
                call("session_search", message_id=2),
            ]
            await desk.ask("what is it?", chat=chat)
            assert "zorblatt" not in model.turns[-1].text
            for command in ("/search safe word", "/memory", "/pins", "/sessions", "/resume safe"):
                assert "zorblatt" not in await desk.ask(command, chat=chat)
        assert "zorblatt" in await desk.ask("/search safe word", chat="ada")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE passage_index_data SET block = x'ffffffffffffffffffff'",
        "DELETE FROM passage_index_data",
        "DELETE FROM passage_index_config",
        "DROP TABLE passage_index_idx",
        "DROP TABLE passage_index",
    ],
)
@pytest.mark.usefixtures("only_sqlite")
async def test_a_damaged_index_blocks_no_message_and_is_built_again(home, model, damage):
    config = configure(home, model)
    async with open_desk(config) as desk:
        await desk.ask("the gate code is 4471")
    query(home, damage)
    async with open_desk(config) as desk:
        assert await desk.ask("the shed code is 9902") == "re: the shed code is 9902"
        await desk.ask("/search code")
        await desk.gateway.settle()
        found = await desk.ask("/search code")
    assert found.count("Ada: the gate code is 4471") == found.count("Ada: the shed code") == 1


@pytest.mark.usefixtures("only_sqlite")
async def test_the_index_holds_no_second_copy_of_the_text(home, reopen):
    output = " ".join(f"line {n % 500} of the log" for n in range(40_000))
    await (await reopen()).append(*tool_round(output))
    [(size,)] = query(home, "SELECT sum(length(block)) FROM passage_index_data")
    assert size < len(output) / 2
