from agent.events import StepDone, TextDelta
from agent.redaction import register_secret
from gateway.delivery.preview_text import MAX_CHARS, PreviewText


def test_only_the_end_of_a_long_reply_is_kept_and_the_next_step_is_whole_again():
    text = PreviewText()
    for number in range(24_000):
        text.on_event(TextDelta(f"word {number:05} "))
    assert len(text.render()) <= MAX_CHARS and text.render().endswith("word 23999 …")
    assert not text.is_whole
    text.on_event(StepDone())
    text.on_event(TextDelta("Next "))
    assert text.is_whole and text.render() == "Next …"


def test_the_cut_leaves_no_part_of_a_secret():
    register_secret(secret := "hunter2-QQQQQQQQQQQQ")
    for after in range(MAX_CHARS // 2 - len(secret), MAX_CHARS // 2):
        text = PreviewText()
        text.on_event(TextDelta("a" * MAX_CHARS + secret + " " * after))
        assert "Q" not in text.render()
