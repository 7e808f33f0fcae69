"""Rows, numbers and times as people's own tables and logs write them."""

import csv
import re
from datetime import UTC, datetime

from trainready.parsers.lines import figure

_WITH_UNIT = re.compile(r"([\d.,eE+-]{1,40}) ?([a-zA-Z%/]{0,12})", re.ASCII)
_DATE = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,6}))?", re.ASCII)


def split_row(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def cell_figure(cell: str) -> tuple[float | None, str]:
    """A number with either decimal mark, and any unit after it."""
    if (plain := amount(cell)) is not None:
        return plain, ""
    if not (match := _WITH_UNIT.fullmatch(cell.strip())):
        return None, ""
    text = match[1]
    if "," in text:
        grouped = text.rfind(".") > text.rfind(",") or text.count(",") > 1
        text = text.replace(",", "") if grouped else text.replace(".", "").replace(",", ".")
    return amount(text), match[2]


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
