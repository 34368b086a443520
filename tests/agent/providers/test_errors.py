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


@pytest.mark.parametrize(
    ("status", "body", "kind", "cause"),
    [
        (400, {"code": "invalid-argument", "error": "Incorrect API key."}, "AUTH", "API key"),
        (400, [said("Please pass a valid API key", code=400)], "AUTH", "valid API key"),
        (400, said("anthropic-workspace-id is required"), "AUTH", "`model.workspace_id`"),
        (400, said("No 'gpt-x' here.", code="model_not_found"), "NOT_FOUND", "gpt-x"),
        (400, said("x/y is not a valid model ID"), "NOT_FOUND", "x/y"),
        (400, {"object": "error", "message": "Invalid model: big"}, "NOT_FOUND", "big"),
        (400, said("The model `old` has been decommissioned."), "NOT_FOUND", "old"),
        (400, {"detail": "The 'a' model is not supported when using Codex"}, "NOT_FOUND", "'a'"),
        (404, said("The model `a-vision` does not exist."), "NOT_FOUND", "a-vision"),
        (400, said("prompt too long; exceeded max context length by 9"), "OVERFLOW", "too long"),
        (400, said("Too much.", type="too_many_prompt_tokens"), "OVERFLOW", "Too much"),
        (400, said("invalid params, context window exceeds limit (2013)"), "OVERFLOW", "2013"),
        (400, said("Your request exceeded model token limit: 262144"), "OVERFLOW", "262144"),
        (400, {"message": "Input is too long for requested model."}, "OVERFLOW", "too long"),
        (400, said("Range of input length should be [1, 129024]"), "OVERFLOW", "129024"),
        (429, {"message": "Too many tokens, please wait."}, "TRANSIENT", "please wait"),
        (400, said("gemma does not support tools"), "NO_TOOLS", "gemma"),
        (404, said("No endpoints found that support tool use."), "NO_TOOLS", "endpoints"),
        (500, said("tools param requires --jinja flag"), "NO_TOOLS", "--jinja"),
        (400, said('"auto" tool choice requires --enable-auto-tool-choice'), "NO_TOOLS", "--en"),
        (400, said("`tool calling` is not supported with this model"), "NO_TOOLS", "calling"),
        (400, said("Function tools are not supported. Use /v1/responses"), "REFUSED", "api_mode"),
        (400, said("Filtered.", code="content_filter"), "FILTERED", "Filtered"),
        (400, said("Content Exists Risk"), "FILTERED", "Risk"),
        (403, said("Your input was flagged for harassment"), "FILTERED", "harassment"),
        (403, {"error": "Content violates usage guidelines."}, "FILTERED", "guidelines"),
        (None, said("Your prompt was flagged.", code="invalid_prompt"), "FILTERED", "flagged"),
        (503, said("Content moderation is unavailable."), "TRANSIENT", "unavailable"),
        (400, said("This organization has been disabled."), "DENIED", "disabled"),
        (400, said("User location is not supported for the API use."), "DENIED", "location"),
        (400, said("No models loaded."), "NOT_FOUND", "No models"),
        (400, said("Violated guardrail policy"), "FILTERED", "guardrail"),
        (400, said("too many tokens: the prompt cannot exceed 8000"), "OVERFLOW", "8000"),
        (
            422,
            said("`inputs` tokens + `max_new_tokens` must be <= 8001. Given: 90 `inputs` tokens"),
            "OUTPUT_CAP",
            "8001",
        ),
        (403, said("Your account has been flagged."), "AUTH", "account"),
        (400, said("Parallel tool calls are not supported"), "REFUSED", "Parallel"),
        (400, said("a-vision-preview takes no temperature"), "REFUSED", "temperature"),
        (None, said("Out of money.", code=402), "QUOTA", "Out of money"),
        (429, [said("Quota.", details=[{"quotaId": "RequestsPerDay"}])], "QUOTA", "Quota"),
        (None, said("Cannot read it.", code="invalid_image"), "IMAGE", "Cannot read"),
        (
            400,
            said("Failed.", code="tool_use_failed", failed_generation="the credit balance image"),
            "BAD_CALL",
            "broken tool calls",
        ),
        (
            400,
            said("Provider error", metadata={"raw": '{"error": {"message": "Input is too long"}}'}),
            "OVERFLOW",
            "answered 400: Input is too long.",
        ),
        (
            422,
            {"detail": [{"loc": ["body", "seed"], "msg": "Bad", "input": "an invalid API key"}]},
            "REFUSED",
            "body.seed: Bad",
        ),
    ],
)
def test_a_services_own_words_get_the_right_kind_and_show_the_cause(status, body, kind, cause):
    error = classify("S", status, body)
    assert error.kind.name == kind and cause in str(error) and "{" not in str(error)


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ([said("Slow down.", details=[{"retryDelay": "26s"}])], 26),
        (said("tokens per minute (TPM): Limit 9, Used 8, Requested 2. Try again in 1m2.5s."), 62.5),
        (said("Please try again in 250ms."), 0.25),
        (said("Please retry after 7 seconds."), 7),
        (said("Please try again in a moment."), None),
    ],
)
def test_a_wait_may_be_given_in_the_body(body, seconds):
    error = classify("S", 429, body)
    assert (error.kind, error.retry_after) == (ErrorKind.TRANSIENT, seconds)
