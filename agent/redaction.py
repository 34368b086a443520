"""Keep secrets out of logs, chats and summaries."""

import regex  # Unlike `re`, it releases the GIL while it searches.

MASK = "[REDACTED]"
# Local servers take placeholder keys such as "ollama", which are ordinary words.
_MIN_SECRET_CHARS = 8

# Secrets that are recognised by their own form. The search for one's end stops at the start of
# the next, so that a text of nothing but starts is read once.
_LOOKS_SECRET = regex.compile(
    r"""
      -----BEGIN[ A-Z]{0,20}PRIVATE\ KEY----- (?:
          (?:(?!-----BEGIN)[\s\S]){0,8000}? -----END[ A-Z]{0,20}PRIVATE\ KEY-----
        | (?:\s|\\[rn]){0,80}+ [A-Za-z0-9+/]{40} (?:[A-Za-z0-9+/=\r\n]|\\[rn]){0,8000}+  # Cut off
      )
    | (?<![A-Za-z0-9]) (?:
          (?:sk|xai|xox[abprs]|glpat)-[\w-]{16,}
        | (?:gh[pousr]|github_pat|hf|gsk|[sr]k_(?:live|test))_[A-Za-z0-9_]{20,}
        | AKIA[0-9A-Z]{16}
        | AIza[\w-]{35}
        | eyJ(?:(?![_-]eyJ)[\w-]){8,2000}+\.[\w-]{8,4000}+\.[\w-]{8,}
        | [MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}  # Discord
      )
    | (?<!\d) \d{6,12}:[\w-]{35}(?![\w-])  # Telegram
    """,
    regex.VERBOSE | regex.ASCII,
)
# Secrets that are recognised by what precedes them. That is group 1, which stays.
_NAMED_SECRET = regex.compile(
    r"""(
          (?:password|passwd|secret|secret[_-]access[_-]key|api[_-]?key|token)
          ["']?[ ]?(?:[:=]|is(?=[ ]\S{0,40}\d))[ ]?["']?
        | \bBearer[ ]
        | ://[^\s:/@]{1,64}:(?=[^\s/@]{1,128}@)
        )
        [^\s"'@,;()]{6,}
    """,
    regex.VERBOSE | regex.IGNORECASE,
)

_SECRET_ALPHABET = "".join(map(chr, range(33, 127)))

_known: set[str] = set()


def register_secret(value: str | None) -> None:
    """Have this exact value masked from now on, anywhere in the process."""
    if value and len(value) >= _MIN_SECRET_CHARS:
        _known.add(value)


def hide_known(text: str) -> str:
    """Mask the keys and tokens that this process holds, and nothing else."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def redact(text: str) -> str:
    """Mask known secrets and anything that looks like one."""
    return _NAMED_SECRET.sub(rf"\1{MASK}", _LOOKS_SECRET.sub(MASK, hide_known(text)))


def without_last_word(text: str) -> str:
    """Drop the unfinished last word of text that is still arriving.

    It may be the start of a secret, which has to be seen whole before it can be masked.
    """
    return text.rstrip(_SECRET_ALPHABET)
