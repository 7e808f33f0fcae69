"""Controls: rings that pass through an accused node's switch without that node.

A switch, or a whole fleet, that fails only at times lets a partner pass by luck, and the node beside it then
looks guilty. So a node must fail more often than its controls do, by more than chance explains.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import comb, isclose
from typing import NamedTuple

from trainready.api.trial import LONG_TRIES
from trainready.search.evidence import SIMILAR_RATE, Evidence, common_rails
from trainready.search.model import Result

MOST_CONTROL_PAIRS = 4
ENOUGH_CONTROL_TRIES = 48
# The chance of one false conviction in a run, shared among the results that wavered.
RISK = 1e-3
LEAST_SHARES = 10
# Two crashes end a step, so a step that only crashed stands for a longer one.
TRIES_PER_STEADY_CRASH = 3


class Tries(NamedTuple):
    good: int
    bad: int


def _tries(results: Iterable[Result]) -> Tries:
    good = bad = 0
    for result in results:
        good, bad = good + result.good, bad + result.bad
    return Tries(good, bad)


def _own_tries(accusations: Sequence[Result]) -> Tries:
    tries = _tries(accusations)
    if tries.good:
        return tries
    return Tries(0, sum(result.slow + TRIES_PER_STEADY_CRASH * result.crashes for result in accusations))


def by_chance(own: Tries, control: Tries) -> float:
    """Fisher's exact test: how often `own` would get this many bad tries, if both failed equally often."""
    good, bad, drawn = own.good + control.good, own.bad + control.bad, sum(own)
    ways = sum(comb(bad, count) * comb(good, drawn - count) for count in range(own.bad, drawn + 1))
    return ways / comb(good + bad, drawn)


def _fail_alike(one: Result, other: Result) -> bool:
    if one.crashed or other.crashed:
        return one.crashed and other.crashed
    return isclose(one.slow_level or 0, other.slow_level or 0, rel_tol=SIMILAR_RATE)


class Controls:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        members = evidence.fleet.members
        explains = {name for name in evidence.suspects() if not any(r.good for r in evidence.of[name])}
        explains |= {
            name
            for name in evidence.of.keys() - evidence.cleared
            if members[name].faulty or members[name].convicted
        }
        # For nodes without a label, every ring may pass through their switch.
        self._through: dict[str | None, list[Result]] = defaultdict(list)
        for result in evidence.results:
            if len(result.members) > 1 and explains.isdisjoint(result.members):
                for block in (None, *evidence.blocks(result)):
                    self._through[block].append(result)
        self._wavering = [
            result
            for result in self._through[None]
            if result.mixed and (evidence.telling(result) or not all(result.looped.values()))
        ]
        self._risk = RISK / max(LEAST_SHARES, len(self._wavering))
        self.tried_at_length = {
            name for result in self._through[None] if result.tries >= LONG_TRIES for name in result.members
        }

    def _comparisons(self, name: str) -> list[tuple[Tries, Tries]]:
        """Its tries beside its controls': all of them, and those that no uplink can have spoiled."""
        evidence = self.evidence
        own = evidence.accusations(name)
        others = [result for result in self._through[evidence.block(name)] if name not in result.members]
        comparisons = [(_own_tries(own), _tries(others))]
        if at_home := list(filter(evidence.is_local, own)):
            comparisons.append((_own_tries(at_home), _tries(filter(evidence.is_local, others))))
        return comparisons

    def _stands_out(self, name: str) -> bool:
        return any(by_chance(own, control) <= self._risk for own, control in self._comparisons(name))

    def _scarce(self, name: str) -> bool:
        """Too few to tell, as in a fleet of two."""
        return self._comparisons(name)[-1][1].good < LONG_TRIES

    def pairs_wanted(self, name: str) -> int:
        """How many long pairs would have to pass for it to stand out. 0 if no number would do."""
        coming = 0 if self.evidence.enough(name) else LONG_TRIES
        comparisons = self._comparisons(name)
        if sum(comparisons[-1][1]) >= ENOUGH_CONTROL_TRIES:
            return 0
        for pairs in range(MOST_CONTROL_PAIRS + 1):
            for own, control in comparisons:
                hoped = Tries(control.good + pairs * LONG_TRIES, control.bad)
                if by_chance(Tries(own.good, own.bad + coming), hoped) <= self._risk:
                    return pairs
        return 0

    def has_company(self, name: str) -> bool:
        """Whether a ring without it wavers: through its block, or without labels, with the same symptom."""
        evidence = self.evidence
        others = [result for result in self._wavering if name not in result.members]
        if block := evidence.block(name):
            return any(block in evidence.blocks(result) for result in others)
        own = evidence.accusations(name)
        rails = set(common_rails(own))
        on_its_rails = (r for r in others if not (rails and r.slow_rails and rails.isdisjoint(r.slow_rails)))
        return any(_fail_alike(mine, other) for other in on_its_rails for mine in own)

    def needs_a_sweep(self, name: str) -> bool:
        """Without labels, only trying every node at length shows whether a wavering one has switch mates."""
        evidence = self.evidence
        return evidence.block(name) is None and any(result.good for result in evidence.of[name])

    def single_out(self, name: str) -> bool:
        """Whether the controls leave only this node as the cause of its accusations."""
        evidence = self.evidence
        if evidence.fleet.members[name].convicted:
            return True
        if evidence.block(name) is None and self.has_company(name):
            return False
        if self.needs_a_sweep(name) and len(self.tried_at_length) * 2 <= len(evidence.fleet.members):
            return False
        if self._stands_out(name):
            return True
        # Where no more controls were to be had, a steady failure of its own loopback must do.
        steady = not any(result.good for result in evidence.of[name]) and evidence.looped(name) is False
        return steady and self._scarce(name) and not self.has_company(name)
