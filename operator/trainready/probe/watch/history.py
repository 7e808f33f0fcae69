"""What a link and its counters have done lately. Any one reading shows only totals since the boot."""

from collections import defaultdict, deque
from collections.abc import Mapping
from math import ceil, inf
from typing import NamedTuple

from trainready.facts.host import Nic
from trainready.facts.network.error_limits import FLAP_COUNTERS, LINK_LIMITS, UNWATCHED_EVENTS
from trainready.facts.watch import ERROR_SECONDS, FLAP, FLAP_SECONDS, Rise

TRAINING_SECONDS = 60
"""A link counts errors as it goes down and trains again. They are left out for this long after either."""
MOVING_SECONDS = 30
"""How long a link may be down after its interface has moved into or out of a pod, which closes it."""
_ERROR_LIMITS = {name: limit for name, limit in LINK_LIMITS.items() if name not in FLAP_COUNTERS}


class LinkState(NamedTuple):
    """A better state compares as greater."""

    up: bool = False
    links: int = 0
    gbps: float = 0


def _interfaces(nic: Nic) -> set[str | None]:
    return {nic.interface, *(link.interface for link in nic.links)}


class LinkHistory:
    def __init__(self, nic: str) -> None:
        self._nic = nic
        self._last: Mapping[str, int] = {}
        self._errors: dict[str, deque[tuple[float, int]]] = defaultdict(deque)
        self._flaps: deque[Rise] = deque(maxlen=UNWATCHED_EVENTS)
        self._excess: Rise | None = None
        self._interfaces: set[str | None] | None = None
        self._state: LinkState | None = None
        self._best = LinkState()
        self._trained_at = self._moved_at = -inf

    def see(self, nic: Nic, now: float) -> None:
        """Takes in a reading of the whole NIC."""
        state = LinkState(True, nic.links_up, nic.gbps or 0) if nic.up else LinkState()
        if self._state not in (None, state):
            self._trained_at = now
        if nic.link_layer == "Ethernet" and self._interfaces not in (None, _interfaces(nic)):
            self._moved_at = now
            while self._flaps and now - self._flaps[-1].time < MOVING_SECONDS:
                self._flaps.pop()
        self._state, self._best, self._interfaces = state, max(self._best, state), _interfaces(nic)
        self.add(nic.counters, now)

    def state(self, now: float) -> LinkState:
        """Its state. While its interface moves, it has the benefit of the doubt."""
        return self._best if self.is_moving(now) else self._state or LinkState()

    def is_moving(self, now: float) -> bool:
        return 0 <= now - self._moved_at < MOVING_SECONDS

    def add(self, counters: Mapping[str, int], now: float) -> None:
        # A counter that fell was reset, as by a reload of the driver.
        rises = {name: max(0, value - self._last.get(name, value)) for name, value in counters.items()}
        self._last = counters
        # The counters are sums over the NIC's planes, and one cable can carry them all.
        flaps = ceil(max(rises.get(name, 0) for name in FLAP_COUNTERS) / (self._best.links or 1))
        if flaps and not self.is_moving(now):
            self._flaps.append(Rise(nic=self._nic, counter=FLAP, amount=flaps, time=now))
        if flaps or (self._state and not self._state.up):
            self._trained_at = now
        if now - self._trained_at < TRAINING_SECONDS:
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
