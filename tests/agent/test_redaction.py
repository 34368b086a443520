import pytest

from agent.redaction import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "POST /bot7000000002:AAFakeTokenFakeTokenFakeTokenFakeTo/getMe",
            "POST /bot[REDACTED]/getMe",
        ),
        ("postgres://app:pa55word@db/app", "postgres://app:[REDACTED]@db/app"),
        ('{"api_key": "abcdef123456"}', '{"api_key": "[REDACTED]"}'),
        ("密钥是sk-proj-abcdefghijklmnop1234。", "密钥是[REDACTED]。"),
        ("my password is hunter22", "my password is [REDACTED]"),
        ("a -----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY----- b", "a [REDACTED] b"),
        ("-----BEGIN PRIVATE KEY----- opens a key, and -----BEGIN CERTIFICATE----- not", None),
        ("-----BEGIN PRIVATE KEY-----\nor else\n-----BEGIN RSA PRIVATE KEY-----", None),
        (
            f"-----BEGIN PRIVATE KEY-----\n{'MIIE' * 16}\nMII\n-----BEGIN CERTIFICATE-----",
            "[REDACTED]-----BEGIN CERTIFICATE-----",
        ),
        ("jwt_eyJhbGciOiJIUzI1.eyJzdWIiOiIx.c2lnbmF0dXJl ok", "jwt_[REDACTED] ok"),
        ("the token is expired; see task-management-dashboard-v2", None),
        ("commit 3f9a1c0d2b at http://localhost:8080/a", None),
    ],
)
def test_what_looks_like_a_secret_is_masked_and_the_rest_is_not(text, shown):
    assert redact(text) == (shown or text)
