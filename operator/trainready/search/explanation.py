"""The cheapest set of causes that explains every bad try: a greedy set cover, improved by swaps."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import NamedTuple

from trainready.search.causes import Cause
from trainready.search.model import Kind, Part, Try

SETTLED = 14
"""A difference in cost, of a million to one, beyond which its size does not matter."""
_ROUNDING = 1e-6


class Swap(NamedTuple):
    cost: float
    added: list[Cause]
    dropped: list[Cause]


class Explanation:
    def __init__(self, causes: Iterable[Cause]) -> None:
        causes = [cause for cause in causes if cause.explains]
        self.faults = [cause for cause in causes if cause.part.kind is not Kind.DIP]
        self.chosen: dict[Part, list[Cause]] = defaultdict(list)
        self._options: dict[Try, list[Cause]] = defaultdict(list)
        self.holders: dict[Try, list[Cause]] = defaultdict(list)
        self._extra_cost: dict[Cause, float] = {}
        for cause in causes:
            for one in cause.explains:
                self._options[one].append(cause)
        self._improve(self._swap([], [], lambda _: False, self._options)._replace(cost=-1))
        while sum(map(self._improve, self._swaps())):
            self._extra_cost.clear()

    def _swaps(self) -> Iterator[Swap]:
        yield from (self.without(part) for part in list(self.chosen) if part.kind is not Kind.DIP)
        yield from filter(None, (self.including(cause, 0) for cause in self.faults))

    def _improve(self, swap: Swap) -> bool:
        if swap.cost > -_ROUNDING:
            return False
        for causes, change in ((swap.dropped, list.remove), (swap.added, list.append)):
            for cause in causes:
                for holders in (self.chosen[cause.part], *(self.holders[one] for one in cause.explains)):
                    change(holders, cause)
        return True

    def _overlapping(self, causes: Iterable[Cause]) -> list[Cause]:
        return list(dict.fromkeys(other for c in causes for t in c.explains for other in self.holders[t]))

    def _swap(
        self, add: list[Cause], drop: list[Cause], banned: Callable[[Part], bool], tries: Iterable[Try] = ()
    ) -> Swap:
        """The change that adds and drops these causes, explains what is then left, and sheds what is idle."""
        change = Counter(one for cause in add for one in cause.explains)
        change.subtract(one for cause in drop for one in cause.explains)
        left = dict.fromkeys(t for t in (*tries, *change) if not len(self.holders[t]) + change[t])
        gains = Counter(cause for one in left for cause in self._options[one])
        queue = [(c.cost / gain, n, c) for n, (c, gain) in enumerate(gains.items()) if not banned(c.part)]
        heapq.heapify(queue)
        extra = []
        while left and queue:
            price, position, cause = heapq.heappop(queue)
            gain = [one for one in cause.explains if one in left]
            if gain and cause.cost / len(gain) > price:
                heapq.heappush(queue, (cause.cost / len(gain), position, cause))
            elif gain:
                extra.append(cause)
                change.update(cause.explains)
                for one in gain:
                    del left[one]
        kept = [cause for cause in self._overlapping([*add, *extra]) if cause not in drop]
        for cause in sorted([*extra, *kept], key=lambda cause: -cause.cost):
            if cause.cost and all(len(self.holders[one]) + change[one] > 1 for one in cause.explains):
                change.subtract(cause.explains)
                if cause in extra:
                    extra.remove(cause)
                else:
                    drop = [*drop, cause]
        cost = sum(c.cost for c in (*add, *extra)) - sum(c.cost for c in drop)
        return Swap(inf if left else cost, [*add, *extra], drop)

    def including(self, cause: Cause, limit: float) -> Swap | None:
        """The best explanation with this cause, unless it is sure to cost over `limit` more."""
        if cause in self.chosen.get(cause.part, ()):
            return Swap(0, [], [])
        drop = [
            other for other in self._overlapping([cause]) if len(other.explains) <= 2 * len(cause.explains)
        ]
        if cause.cost - sum(other.cost for other in drop) >= limit:
            return None
        return self._swap([cause], drop, lambda _: False)

    def without(self, *parts: Part) -> Swap:
        """The best explanation in which these parts are sound."""
        drop = [cause for part in parts for cause in self.chosen.get(part, ())]
        tries = dict.fromkeys(one for cause in drop for one in cause.explains)
        shares = Counter(cause for one in tries for cause in self._options[one] if cause.part not in parts)
        bans = parts.__contains__, lambda part: part in parts or part.kind is Kind.DIP  # Greed favours dips.
        best = min((self._swap([], drop, banned) for banned in bans), key=lambda swap: swap.cost)
        for cause in (cause for cause, share in shares.items() if share * 2 >= len(tries)):
            if cause not in self._extra_cost:
                self._extra_cost[cause] = swap.cost if (swap := self.including(cause, SETTLED)) else SETTLED
            if self._extra_cost[cause] < min(best.cost, SETTLED):
                best = min(best, self._swap([cause], drop, parts.__contains__), key=lambda swap: swap.cost)
        return best

    def by_chance(self, part: Part) -> float:
        """How much more it costs to put this part's bad tries down to dips."""
        return self._swap([], list(self.chosen[part]), lambda other: other.kind is not Kind.DIP).cost
