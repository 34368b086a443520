import pytest

from agent.compaction.budget import CompactionPolicy, WindowTooSmall, compute_budget
from agent.context_compressor import resolve_model_threshold


def budget(window, model="m", fixed=0, summariser=None, **policy):
    return compute_budget(CompactionPolicy(**policy), model, window, fixed, summariser)


def test_the_worked_numbers_for_a_200_000_window():
    lean = budget(200_000)
    assert (lean.trigger, lean.rule, lean.tail, lean.summary_ceiling) == (
        100_000,
        "threshold",
        10_000,
        10_000,
    )
    assert budget(200_000, tail_mode="legacy").tail == 20_000


def test_the_trigger_follows_the_main_window_and_not_the_summarisers():
    assert budget(262_144, summariser=1_000_000).trigger == 131_072


@pytest.mark.parametrize(
    ("window", "tail"), [(32_000, 3_200), (128_000, 10_000), (600_000, 15_000), (2_000_000, 25_000)]
)
def test_the_lean_tail_is_held_within_bounds_and_under_the_legacy_tail(window, tail):
    assert budget(window).tail == tail


@pytest.mark.parametrize(
    ("window", "summarised", "tokens"),
    [
        (200_000, 5_000, 2_000),
        (200_000, 30_000, 6_000),
        (200_000, 90_000, 10_000),
        (10**6, 400_000, 12_000),
        (16_000, 100, 800),
    ],
)
def test_the_summary_budget_is_a_fifth_and_the_ceiling_wins(window, summarised, tokens):
    assert budget(window).summary_tokens(summarised) == tokens


def test_the_longest_matching_key_wins():
    thresholds = {"glm-5.2": 0.4, "glm-5.2-1M": 0.25}
    assert resolve_model_threshold("z-ai/glm-5.2-1M", thresholds, 0.5) == 0.25
    assert resolve_model_threshold("z-ai/glm-5.2", thresholds, 0.5) == 0.4
    assert resolve_model_threshold("other", thresholds, 0.5) == 0.5
    assert resolve_model_threshold("other", None, 0.6) == 0.6


def test_a_low_match_is_raised_to_the_floor_and_the_way_out_is_named():
    raised = budget(200_000, model_thresholds={"m": 0.4})
    assert (raised.trigger, raised.rule) == (150_000, "small_context_floor")
    assert "small_context_floor: 0" in raised.notices[0]


@pytest.mark.parametrize(
    ("window", "policy", "trigger"),
    [
        (200_000, {"model_thresholds": {"m": 0.8}}, 160_000),
        (512_000, {"model_thresholds": {"m": 0.4}}, 204_800),
        (200_000, {"model_thresholds": {"m": 0.4}, "small_context_floor": 0}, 80_000),
        (200_000, {"model_thresholds": {"other": 0.9}, "threshold": 0.3}, 60_000),
    ],
)
def test_the_floor_leaves_other_thresholds_alone(window, policy, trigger):
    found = budget(window, **policy)
    assert (found.trigger, found.notices) == (trigger, ())


@pytest.mark.parametrize(("fixed", "trigger"), [(3_000, 8_000), (5_000, 9_000), (10_000, 12_000)])
def test_the_trigger_rises_to_leave_room_up_to_three_quarters(fixed, trigger):
    assert budget(16_000, fixed=fixed).trigger == trigger


def test_a_window_too_small_for_the_fixed_prompt_is_refused():
    with pytest.raises(WindowTooSmall, match=r"4,000 tokens.*3,500.*context_length"):
        budget(4_000, fixed=3_500)


def test_a_small_summariser_lowers_the_trigger_last_of_all():
    lowered = budget(200_000, summariser=64_000, model_thresholds={"m": 0.4})
    assert (lowered.trigger, lowered.rule) == (64_000, "summariser")
    assert "64,000" in lowered.notices[1] and "150,000" in lowered.notices[1]
