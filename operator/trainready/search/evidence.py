"""The results so far, indexed by node: who is cleared, and what stands against the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from trainready.api.trial import Purpose
from trainready.search.model import Fleet, Result


class Evidence:
    def __init__(self, fleet: Fleet, results: Iterable[Result]) -> None:
        self.fleet = fleet
        self.results = list(results)
        self.of: dict[str, list[Result]] = defaultdict(list)
        self.cleared: set[str] = set()
        for result in self.results:
            for name in result.members:
                if name in fleet.members:
                    self.of[name].append(result)
                    if self._clears(result, name):
                        self.cleared.add(name)

    def _clears(self, result: Result, name: str) -> bool:
        member = self.fleet.members[name]
        if not result.passed or member.faulty or name in result.unsettled:
            return False
        # A second dip in recent runs may be a node that is slow half the time. A long pair will tell.
        return not (result.purpose is Purpose.SCREEN and result.bad and member.strikes)

    def block(self, name: str) -> str | None:
        member = self.fleet.members.get(name)
        return member.block if member else None

    def blocks(self, result: Result) -> set[str]:
        return {block for name in result.members if (block := self.block(name)) is not None}

    def is_local(self, result: Result) -> bool:
        """Whether all members are known to share a block, so that no uplink was involved."""
        first = self.block(result.members[0])
        return first is not None and all(self.block(name) == first for name in result.members)

    def suspects(self) -> list[str]:
        """Nodes that were tested and are neither cleared nor already known to be faulty."""
        return sorted(n for n in self.of if n not in self.cleared and not self.fleet.members[n].faulty)

    def pairs(self, name: str) -> list[Result]:
        return [result for result in self.of.get(name, ()) if len(result.members) == 2]

    def accusations(self, name: str) -> list[Result]:
        """Its failed pairs with partners that passed: one for each partner, all with the same symptom."""
        failed = {
            result.partner_of(name): result
            for result in self.pairs(name)
            if not result.passed and result.bad >= 2 and result.partner_of(name) in self.cleared
        }
        crashed = [result for result in failed.values() if result.crashed]
        slow = [result for result in failed.values() if not result.crashed]
        return max(slow, crashed, key=len)

    def looped(self, name: str) -> bool | None:
        """Whether it passes through its own NICs alone. One failure counts, as each is a repeated step."""
        seen = [result.looped[name] for result in self.of.get(name, ()) if name in result.looped]
        return all(seen) if seen else None


def common_rails(results: Sequence[Result]) -> tuple[int, ...]:
    """The rails that were slow in most of the results that name any."""
    naming = [result for result in results if result.slow_rails]
    counts = Counter(rail for result in naming for rail in result.slow_rails)
    return tuple(sorted(rail for rail, count in counts.items() if count * 2 > len(naming)))
