import asyncio
import subprocess

import pytest

from agent.tokens import (
    IMAGE_TOKENS,
    Tokenizer,
    estimate_messages_tokens_rough,
    estimate_tokens_rough,
)
from tests.fakes import specs
from tests.missing_data import needs_data
from tests.support import prose, tool_round, user


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("We are meeting in Taipei next week, so please book the usual hotel for us. ", 3.7, 4.1),
        ("我们下周去台北开会，请帮我订一下常住的那家酒店。", 1.3, 1.5),
        ("来週は台北で会議があるので、いつものホテルを予約してください。", 1.3, 1.5),
        ("把 redis 部署到测试机以后，再运行 pytest 检查 cache 是否正常。", 1.7, 2.2),
    ],
)
def test_characters_per_token_depend_on_the_script(text, low, high):
    assert low <= len(text * 50) / estimate_tokens_rough(text * 50) <= high


def test_tool_calls_count_and_opaque_reasoning_does_not():
    call, _ = tool_round("", arguments={"text": "word " * 800})
    signed = call | {"provider_data": {"issuer": "i", "items": [{"signature": "x" * 20_000}]}}
    assert (
        1_000
        < estimate_messages_tokens_rough([call])
        == estimate_messages_tokens_rough([signed])
        < 1_050
    )


def test_an_image_has_a_fixed_cost():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
    assert estimate_messages_tokens_rough([user([image])]) == pytest.approx(IMAGE_TOKENS, abs=10)


def test_a_long_text_is_estimated_from_a_sample_like_its_parts():
    part = "把 redis 部署到测试机以后 🙂 мы проверим le café. " * 37
    whole = estimate_tokens_rough(part * 500)
    assert whole == pytest.approx(500 * estimate_tokens_rough(part), rel=0.02)


async def test_no_turn_waits_for_the_vocabulary_to_download(monkeypatch):
    connections = asyncio.Queue()
    proxy = await asyncio.start_server(lambda _, end: connections.put_nowait(end), "127.0.0.1")
    async with proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        loading = Tokenizer()
        assert await loading.counter() is estimate_tokens_rough
        download = await asyncio.wait_for(connections.get(), 45)
        assert await loading.counter() is estimate_tokens_rough
        download.close()
    await asyncio.to_thread(loading._loader.join)
    assert await loading.counter() is estimate_tokens_rough


async def test_text_that_would_make_tiktoken_raise_is_counted(real_tokenizer):
    assert real_tokenizer("<|endoftext|>") == 7  # As ordinary text.
    assert real_tokenizer("half a pair: \ud83d") > 3
    assert real_tokenizer(" " * 1_000_001) == 500 * real_tokenizer(" " * 2_000) + 1


async def test_texts_that_are_counted_at_once_each_get_their_own_count(real_tokenizer):
    texts = [prose(3_000 + n, n) for n in range(6)]
    counts = await asyncio.gather(*(asyncio.to_thread(real_tokenizer, text) for text in texts))
    assert counts == list(map(real_tokenizer, texts))


async def test_a_tokenizer_whose_process_is_killed_estimates_and_starts_another(
    monkeypatch, real_tokenizer
):
    children = []
    start = subprocess.Popen

    def start_and_note(*arguments, **options):
        children.append(start(*arguments, **options))
        return children[-1]

    monkeypatch.setattr(subprocess, "Popen", start_and_note)
    tokenizer = Tokenizer()
    count = await tokenizer.counter()
    children[0].kill()
    children[0].wait()
    text = "internationalisation " * 20
    assert count(text) == estimate_tokens_rough(text) != real_tokenizer(text)
    assert (await tokenizer.counter())(text) == real_tokenizer(text)


@needs_data("kdconv-zh/travel_test.json", "locomo/conversations.json")
async def test_the_estimate_is_near_o200k_on_real_chinese_and_english_chat(real_tokenizer):
    count = real_tokenizer
    chinese = [
        m["message"] for talk in specs.load("kdconv-zh/travel_test.json") for m in talk["messages"]
    ]
    sessions = specs.load("locomo/conversations.json")[0]["conversation"].values()
    english = [
        turn["text"] for session in sessions if isinstance(session, list) for turn in session
    ]
    for text in ("\n".join(chinese), "\n".join(english)):
        assert count(text) != estimate_tokens_rough(text) == pytest.approx(count(text), rel=0.25)
