import re


class _Matching:
    """Equal to any text that the pattern matches as a whole."""

    def __init__(self, pattern):
        self.pattern = pattern

    def __eq__(self, text):
        return bool(re.fullmatch(self.pattern, text))

    def __repr__(self):
        return self.pattern


NOTICE = _Matching(
    r"⚠️ I could not read that message: an internal error \(\w+\)\. "
    r"It is set aside, and the owner can retry it with `threadkeep queue`\."
)
