import asyncio
import os
import queue
import threading
from pathlib import Path

import pytest
import tiktoken

from agent.tokens import (
    IMAGE_TOKENS,
    Tokenizer,
    estimate_messages_tokens_rough,
    estimate_tokens_rough,
)
from tests.fakes import specs
from tests.missing_data import VOCABULARY, needs_data
from tests.support import tool_round, user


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


async def test_no_turn_waits_for_the_vocabulary_to_download(monkeypatch):
    release = threading.Event()
    downloading = queue.Queue()

    def hang(name):
        downloading.put(threading.current_thread())
        release.wait(30)
        raise OSError

    monkeypatch.setattr(tiktoken, "get_encoding", hang)
    loading = Tokenizer()
    assert await loading.counter() is estimate_tokens_rough
    release.set()
    await asyncio.to_thread(lambda: downloading.get().join())
    assert await loading.counter() is estimate_tokens_rough


async def test_a_cached_vocabulary_counts_text_that_would_make_tiktoken_raise(monkeypatch):
    by_byte = tiktoken.Encoding(
        "bytes",
        pat_str=r"\S+|\s+(?!\S)|\s+",
        mergeable_ranks={bytes([n]): n for n in range(256)},
        special_tokens={"<|endoftext|>": 256},
    )
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: by_byte)
    cached = Path(os.environ["TIKTOKEN_CACHE_DIR"], Path(VOCABULARY).name)
    cached.parent.mkdir()
    cached.write_bytes(bytes(3_613_922))  # The size of a finished download.
    count = await Tokenizer().counter()
    assert count("<|endoftext|>") == 13
    assert count(" " * 1_000_001) == 1_000_001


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
