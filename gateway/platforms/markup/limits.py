"""The limits on parsing. Markdown that is beyond them is shown as it was written."""

from markdown_it.token import Token

MAX_PARAGRAPH_CHARS = 32_000
MAX_DEFINITION_LINES = 10  # Of one `[label]: address "title"`.
MAX_DEPTH = 32  # Of blocks, where a list counts twice, and again of the styles within a block.

_MAX_CHARS = 500_000
_BASE_STEPS = 2_000
_STEPS_PER_CHAR = 10  # Prose needs about one.
_MAX_STEPS = 300_000
STEPS_PER_LINE = 4  # Each time that a block looks at it.
_STEPS_PER_TOKEN = 4  # So the memory is limited too, and with it the garbage collector's pauses.


class TooComplex(Exception):
    """The Markdown is beyond a limit."""


class Budget:
    """The work that parsing one text may take, in proportion to its length.

    It is counted in steps, not in seconds, since a text must split the same way after a restart.
    """

    def __init__(self, chars: int) -> None:
        if chars > _MAX_CHARS:
            raise TooComplex
        self._steps_left = min(_BASE_STEPS + _STEPS_PER_CHAR * chars, _MAX_STEPS)

    def spend(self, steps: int = 1) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooComplex


class MeteredTokens(list[Token]):
    """A list for the parser's output, which charges each token to a budget."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget = budget

    def append(self, token: Token) -> None:
        self._budget.spend(_STEPS_PER_TOKEN)
        super().append(token)
