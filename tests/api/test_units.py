from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from trainready.api.units import Bandwidth, Rate, gigabits, gigabytes, seconds, share_of, timestamp


@pytest.mark.parametrize(("text", "value"), [("24h", 86400), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25)])
def test_durations_are_gos(text: str, value: float) -> None:
    assert seconds(text) == value


@pytest.mark.parametrize(
    ("rate", "gbits"), [("400Gb/s", 400), ("50 GB/s", 400), ("3.2Tb/s", 3200), ("500MB/s", 4)]
)
def test_rates_tell_bits_from_bytes(rate: str, gbits: float) -> None:
    assert (gigabits(rate), gigabytes(rate)) == pytest.approx((gbits, gbits / 8))


@pytest.mark.parametrize("rate", ["400", "400G", "400Gbps", "-1GB/s", ""])
def test_a_rate_needs_its_unit(rate: str) -> None:
    with pytest.raises(ValueError, match="not a rate"):
        gigabits(rate)


@given(st.from_regex(TypeAdapter(Rate).json_schema()["pattern"], fullmatch=True))
def test_every_rate_that_the_schema_admits_can_be_read(rate: str) -> None:
    assert gigabits(rate) >= 0


@pytest.mark.parametrize(
    ("share", "total", "down", "up"),
    [("10%", 32, 3, 4), ("10%", 30, 3, 3), ("7%", 100, 7, 7), ("0%", 5, 0, 0), ("1%", 1, 0, 1), (4, 2, 4, 4)],
)
def test_shares(share: int | str, total: int, down: int, up: int) -> None:
    assert (share_of(share, total, round_up=False), share_of(share, total, round_up=True)) == (down, up)


def test_a_bandwidth_is_the_same_after_a_trip_through_the_api() -> None:
    adapter = TypeAdapter(Bandwidth)
    measured = adapter.validate_python(364.07)
    assert adapter.dump_python(measured, mode="json") == "364.1GB/s"
    assert adapter.validate_python("364.1GB/s") == measured


def test_timestamps_are_whole_seconds_in_utc() -> None:
    assert timestamp(datetime.fromisoformat("2026-01-05T12:00:00.9+02:00")) == "2026-01-05T10:00:00Z"
