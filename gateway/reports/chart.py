"""The geometry of the chart: one bar for each request, and a mark for each compaction."""

import math
from dataclasses import dataclass
from typing import ClassVar

from gateway.reports.report import Report
from gateway.store.usage import ModelCall

_MAX_BARS = 400
_GRID_LINES = 5
_TIME_LABELS = 5


@dataclass(frozen=True)
class Chart:
    """The chart's bars and grid, and the scales that turn requests and tokens into SVG units."""

    bars: list[ModelCall]  # Of very many requests, the largest of each stretch.
    requests: int  # How many the horizontal axis spans.
    grid: range  # The token counts that have a horizontal line.

    width: ClassVar = 860
    height: ClassVar = 260

    @classmethod
    def of(cls, report: Report) -> "Chart":
        """Lay out a report. The grid's step is 1, 2 or 5 times a power of ten."""
        requests = report.requests
        stretch = max(math.ceil(len(requests) / _MAX_BARS), 1)
        bars = [
            max(requests[i : i + stretch], key=lambda call: call.spend.usage.prompt_tokens)
            for i in range(0, len(requests), stretch)
        ]
        sizes = [call.spend.usage.prompt_tokens for call in bars]
        highest = max(_GRID_LINES, report.budget.trigger if report.budget else 0, *sizes)
        unit = 10 ** int(math.log10(highest / _GRID_LINES))
        step = next(unit * n for n in (1, 2, 5, 10) if unit * n * _GRID_LINES >= highest)
        return cls(bars, max(len(requests), 1), range(0, highest + step, step))

    @property
    def bar_width(self) -> float:
        return self.width / max(len(self.bars), 1)

    @property
    def times(self) -> list[tuple[float, float]]:
        """Some bars' places and times, to label the axis."""
        step = max(math.ceil(len(self.bars) / _TIME_LABELS), 1)
        return [(i * self.bar_width, self.bars[i].at) for i in range(0, len(self.bars), step)]

    def x(self, requests_before: int) -> float:
        return round(self.width * requests_before / self.requests, 1)

    def bar_height(self, tokens: int) -> float:
        return round(self.height * tokens / self.grid[-1], 1)

    def y(self, tokens: int) -> float:
        return round(self.height - self.bar_height(tokens), 1)
