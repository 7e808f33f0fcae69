"""Keeps a series of any length in bounded memory, without losing its shape."""

import re
from datetime import UTC, datetime

from trainready.facts.steps import Step
from trainready.parsers.lines import figure

MAX_STEPS = 100_000
_DATE = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,6}))?", re.ASCII)
_GOLDEN = 0x9E3779B1


class Thinned:
    """Steps. Past the limit it drops whole steps, evenly over the run, so that ranks stay comparable.

    Steps are chosen by a hash, since a stride would fall in time with checkpoints and epochs.
    """

    def __init__(self, limit: int = MAX_STEPS) -> None:
        self.kept: list[Step] = []
        self.seen = 0
        self._limit = limit
        self._below = 2**32

    def add(self, step: Step) -> None:
        self.seen += 1
        if not self._wanted(step):
            return
        self.kept.append(step)
        if len(self.kept) > self._limit:
            self._below //= 2
            fewer = [kept for kept in self.kept if self._wanted(kept)]
            # The hash cannot thin one step that is repeated without end.
            self.kept = fewer if 0 < len(fewer) < self._limit * 0.9 else self.kept[::2]

    def passes_over(self, number: int, rows: int) -> bool:
        """Counts the rows of a step that would not be kept, to save reading them."""
        unwanted = number * _GOLDEN % 2**32 >= self._below
        self.seen += rows * unwanted
        return unwanted

    def _wanted(self, step: Step) -> bool:
        return (step.line if step.step is None else step.step) * _GOLDEN % 2**32 < self._below


def amount(token: str) -> float | None:
    """A figure of a size that sums and ratios can be trusted with."""
    value = figure(token) if len(token) <= 40 else None
    return value if value is not None and (value == 0 or 1e-12 < value < 1e16) else None


def clock(text: str) -> float | None:
    """The first date and time in the text, in seconds. Only differences count, so its zone does not."""
    if not (match := _DATE.search(text)):
        return None
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        return None
    return moment.timestamp() + float(f"0.{match[7] or 0}")
