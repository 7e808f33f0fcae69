"""What a link's counters have done lately. Any one reading shows only their totals since the boot."""

from collections import defaultdict, deque
from collections.abc import Mapping

from trainready.facts.network.error_limits import FLAP_COUNTERS, LINK_LIMITS, UNWATCHED_EVENTS
from trainready.facts.watch import ERROR_SECONDS, FLAP, FLAP_SECONDS, Rise

TRAINING_SECONDS = 60
"""A link counts errors as it goes down and trains again. They are left out for this long after a flap."""
_ERROR_LIMITS = {name: limit for name, limit in LINK_LIMITS.items() if name not in FLAP_COUNTERS}


class LinkHistory:
    def __init__(self, nic: str) -> None:
        self._nic = nic
        self._last: Mapping[str, int] = {}
        self._errors: dict[str, deque[tuple[float, int]]] = defaultdict(deque)
        self._flaps: deque[Rise] = deque(maxlen=UNWATCHED_EVENTS)
        self._excess: Rise | None = None

    def add(self, counters: Mapping[str, int], now: float) -> None:
        # A counter that fell was reset, as by a reload of the driver.
        rises = {name: max(0, value - self._last.get(name, value)) for name, value in counters.items()}
        self._last = counters
        if flaps := max(rises.get(name, 0) for name in FLAP_COUNTERS):
            self._flaps.append(Rise(nic=self._nic, counter=FLAP, amount=flaps, time=now))
        if self._flaps and now - self._flaps[-1].time < TRAINING_SECONDS:
            self._errors.clear()
            return
        for name, limit in _ERROR_LIMITS.items():
            if rise := rises.get(name):
                recent = self._errors[name]
                recent.append((now, rise))
                while recent[0][0] <= now - ERROR_SECONDS:
                    recent.popleft()
                if (total := sum(n for _, n in recent)) >= limit.over(ERROR_SECONDS, watched=False):
                    took = max(0, now - recent[0][0])
                    self._excess = Rise(nic=self._nic, counter=name, amount=total, seconds=took, time=now)
                    recent.clear()

    def rises(self, now: float) -> list[Rise]:
        return [one for one in (*self._flaps, self._excess) if one and now - one.time < FLAP_SECONDS]
