"""Telegram."""

from gateway.runtime.imports import hiding

# If it is installed, the library loads it for Telegram Passport, which we never use. That is 7 MB.
with hiding("cryptography"):
    import telegram  # noqa: F401
