"""Which models are related, and which of them is the newest."""

import pytest

from agent.providers.families import is_same_model, nearest, successors


@pytest.mark.parametrize(
    ("name", "in_order"),
    [
        ("gpt-5.5", "gpt-6-sol gpt-5.6-sol gpt-5.6-terra gpt-5.4 gpt-4o"),
        ("gpt-5.6-terra", "gpt-6.1-terra gpt-5.6-terra gpt-6.2-sol gpt-5.10-sol gpt-5.9-sol"),
        (
            "claude-3-7-sonnet-latest",
            "claude-sonnet-5-5 claude-sonnet-5 claude-sonnet-4-5-20250929 claude-opus-6",
        ),
        (
            "anthropic/claude-sonnet-5.5",
            "anthropic/claude-sonnet-6 anthropic/claude-sonnet-6:batch anthropic/claude-opus-6",
        ),
        (
            "gemini-2.5-flash",
            "models/gemini-3.8-flash models/gemini-3.8-flash-preview-11-20 gemini-4-flash-lite",
        ),
        ("grok-4", "grok-4.7 grok-4.3 grok-4.20 grok-4-0709 grok-5-mini"),
        ("mistral-medium-2312", "mistral-medium-latest mistral-medium-2508 mistral-medium-2505"),
        ("kimi-k2", "kimi-k3 accounts/fireworks/models/kimi-k2p6 kimi-k2.5"),
        ("qwen2.5:7b", "qwen3:7b qwen3.5:32b"),
        ("o1-mini", "o4-mini o3-mini o3"),
    ],
)
def test_successors_come_by_tier_and_then_newest_first(name, in_order):
    assert successors(name, sorted(in_order.split())) == in_order.split()


def test_a_model_for_another_job_is_no_successor():
    others = ["text-embedding-3", "gpt-image-2", "gpt-4o-transcribe", "gpt-oss-120b", "o3"]
    assert successors("gpt-5.5", others) == []
    assert successors("gemini-3.8-flash", ["gemini-3.8-flash-tts", "gemma-4-31b"]) == []


@pytest.mark.parametrize("name", ["", "/", "7", "模型", "-latest", "1." * 500, "a" + "9" * 5_000])
def test_a_name_that_says_nothing_has_no_relatives(name):
    assert successors(name, ["gpt-5.5", "", "8"]) == [] and nearest(name, ["gpt-5.5"]) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude-sonnet-5-6", "claude-sonnet-5-5"),
        ("claude-sonnet-5-1", "claude-sonnet-5"),
        ("claude-sonnet-3", "claude-sonnet-4-6"),
        ("claude-sonnet-latest", "claude-sonnet-5-5"),
        ("claude-sonnet-5-thinking", "claude-sonnet-5"),
        ("claude-ballad-6", "claude-opus-5-6"),
    ],
)
def test_the_nearest_model_is_the_last_of_its_tier_up_to_its_version(name, expected):
    known = ["claude-2", "claude-opus-5-6", *(f"claude-sonnet-{v}" for v in ("4-6", "5", "5-5"))]
    assert nearest(name, known) == expected


def test_a_snapshot_is_the_same_model_but_another_tier_or_version_is_not():
    assert is_same_model("us.anthropic.claude-4.5-opus-20251101", "claude-opus-4-5")
    assert is_same_model("claude-opus-4-0", "claude-opus-4")
    assert not is_same_model("claude-opus-4-10", "claude-opus-4-1")
    assert not is_same_model("gemini-3.8-flash-lite", "gemini-3.8-flash")
    assert not is_same_model("magistral-medium-2612", "magistral-medium")
