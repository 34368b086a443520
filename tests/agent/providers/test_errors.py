import pytest

from agent.providers.errors import ErrorKind, classify


def said(message, **more):
    return {"error": {"message": message, **more}}


@pytest.mark.parametrize(
    ("body", "window", "prompt"),
    [
        (said("prompt is too long: 210000 tokens > 200000 maximum"), 200_000, 210_000),
        (said("Your input exceeds the context window of this model."), None, None),
        (said("x", metadata={"error_type": "context_length_exceeded"}), None, None),
        (
            said("maximum context length is 8,192 tokens (9000 of text input, 100 in the output)"),
            8_192,
            9_000,
        ),
        (said("the input is longer than the context length"), None, None),
        (
            said("x", type="exceed_context_size_error", n_prompt_tokens=5_000, n_ctx=4_096),
            4_096,
            5_000,
        ),
        (
            {"object": "error", "message": "This model's maximum context length is 4096 tokens."},
            4_096,
            None,
        ),
        (
            said(
                "maximum context length is 4096 tokens. Your prompt contains at least 3073 input tokens"
            ),
            4_096,
            None,
        ),
        (
            {"error": "Trying to keep the first 5000 tokens, with a context length of only 4096"},
            4_096,
            None,
        ),
        (
            [said("The input token count (9) exceeds the maximum number of tokens allowed (8).")],
            8,
            9,
        ),
    ],
)
def test_every_servers_overflow_is_recognised_with_the_figures_it_states(body, window, prompt):
    error = classify("S", 400, body)
    assert (error.kind, error.window, error.prompt_tokens) == (ErrorKind.OVERFLOW, window, prompt)


@pytest.mark.parametrize(
    ("status", "body", "headers", "kind"),
    [
        (
            400,
            said(
                "maximum context length is 4096 tokens (9 in the messages, 4096 in the completion)"
            ),
            {},
            ErrorKind.OUTPUT_CAP,
        ),
        (
            400,
            said("max_tokens: 9000 > 8192, which is the maximum allowed"),
            {},
            ErrorKind.OUTPUT_CAP,
        ),
        (400, said("This block is bound to a different conversation"), {}, ErrorKind.REASONING),
        (
            400,
            said("`tool_use` ids were found without `tool_result` blocks"),
            {},
            ErrorKind.REFUSED,
        ),
        (401, said("bad key"), {}, ErrorKind.AUTH),
        (404, "<html>", {}, ErrorKind.NOT_FOUND),
        (413, "", {}, ErrorKind.OVERFLOW),
        (429, said("Too many tokens per minute"), {}, ErrorKind.TRANSIENT),
        (429, said("x", code="enforced_spend_limit_reached"), {}, ErrorKind.QUOTA),
        (500, said("x"), {"x-should-retry": "false"}, ErrorKind.REFUSED),
        (529, said("x", type="overloaded_error"), {}, ErrorKind.TRANSIENT),
        (None, said("x", type="overloaded_error"), {}, ErrorKind.TRANSIENT),
        (None, said("x", type="invalid_request_error"), {}, ErrorKind.REFUSED),
    ],
)
def test_errors_have_kinds(status, body, headers, kind):
    assert classify("S", status, body, headers).kind is kind


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("2.5", 2.5), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("nan", None)],
)
def test_retry_after_is_seconds_or_a_date(value, seconds):
    assert classify("S", 429, "", {"retry-after": value}).retry_after == seconds
