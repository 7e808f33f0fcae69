"""Which groups to test in a round."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from trainready.api.trial import Purpose
from trainready.search.evidence import Evidence, common_rails
from trainready.search.groups import screening_groups, uplink_groups
from trainready.search.model import Fleet, Group, Result
from trainready.search.switches import judge_uplinks, slow_rail_switches

MAX_ROUNDS = 10
MAX_PAIRS_PER_NODE = 5
PAIRS_WITH_OTHER_SUSPECTS = 2


def plan(fleet: Fleet, results: Iterable[Result], round: int, taken: Collection[str] = ()) -> list[Group]:
    """The groups that this round still lacks. `taken` are the nodes that it has used already.

    Only earlier rounds' results count, so the order in which jobs finish changes nothing.
    """
    if round > MAX_ROUNDS:
        return []
    evidence = Evidence(fleet, (result for result in results if result.round < round))
    rng = random.Random(f"{fleet.seed}/{round}")
    usable = sorted(name for name, member in fleet.members.items() if member.available and not member.faulty)
    rng.shuffle(usable)
    untested = [name for name in usable if fleet.members[name].subject and name not in evidence.of]
    fresh = [name for name in untested if not fleet.members[name].doubted]
    if len(fresh) * 2 < len(untested) and len(untested) * 2 > len(usable):
        fresh = untested

    if screening := _screen(evidence, fresh, rng):
        return _screen(evidence, [name for name in fresh if name not in taken], rng) if taken else screening

    free = [name for name in usable if name not in taken]
    matcher = _Matcher(evidence, free, set(usable))
    pairs = matcher.pair_up([name for name in untested if name not in taken])
    started = Counter(evidence.block(name) for name in taken)
    return pairs + uplink_groups(evidence, judge_uplinks(evidence), matcher.trusted(), started)


def _screen(evidence: Evidence, names: Sequence[str], rng: random.Random) -> list[Group]:
    by_block: dict[str | None, list[str]] = defaultdict(list)
    for name in names:
        by_block[evidence.block(name)].append(name)
    # Behind an oversubscribed uplink a slow NIC would pass the lowered floor, so those blocks screen apart.
    across = not evidence.fleet.oversubscribed
    return screening_groups(by_block, evidence.fleet.group_size, across_blocks=across, rng=rng)


class _Matcher:
    """Hands out partners, each node at most once."""

    def __init__(self, evidence: Evidence, free: Sequence[str], usable: Collection[str]) -> None:
        self.evidence, self.members, self.usable = evidence, evidence.fleet.members, usable
        self.free = set(free)
        self.cleared: dict[str | None, list[str]] = defaultdict(list)
        self.helpers: dict[str | None, list[str]] = defaultdict(list)
        # Partners are taken from the end, where those without strikes are.
        for name in sorted(free, key=lambda name: -self.members[name].strikes):
            if name in evidence.cleared:
                self.cleared[evidence.block(name)].append(name)
            elif not self.members[name].subject and name not in evidence.of:
                self.helpers[evidence.block(name)].append(name)
        self.mates: dict[str | None, list[str]] = defaultdict(list)
        for name in sorted(usable):
            self.mates[evidence.block(name)].append(name)
        self.groups: list[Group] = []

    def trusted(self) -> dict[str | None, list[str]]:
        """By block, the nodes still free that passed in this run or an earlier one."""
        return {block: self.helpers[block] + self.cleared[block] for block in self.mates}

    def pair_up(self, untested: Sequence[str]) -> list[Group]:
        evidence = self.evidence
        settled = {name for blame in slow_rail_switches(evidence) for name in blame.nodes}
        suspects = [n for n in evidence.suspects() if n not in settled and self._undecided(n)]
        if not any(self.members[name].subject for name in suspects):
            # A partner from an earlier run needs clearing only so that its failed pair can count.
            suspects = [name for name in suspects if self._witness(name)]
        waiting = [name for name in suspects if name in self.free] + list(untested)
        # Those nearest to a verdict choose first, and those that loop well meet each other first.
        waiting.sort(key=lambda name: (-len(evidence.accusations(name)), evidence.looped(name) is False))

        self._among_themselves([name for name in waiting if self._perhaps_behind_an_uplink(name)])
        by_block: dict[str | None, list[str]] = defaultdict(list)
        for name in waiting:
            block = evidence.block(name)
            if not (self._take(name, self.cleared[block]) or self._take(name, self.helpers[block])):
                by_block[block].append(name)
        for names in by_block.values():
            self._among_themselves([name for name in names if self._may_meet_suspects(name)])
        stranded = [name for name in waiting if name in self.free and not self._has_mate_ahead(name)]
        for name in stranded:
            any(self._take(name, pool) for pool in (*self.cleared.values(), *self.helpers.values()))
        if not evidence.cleared:
            self._among_themselves([name for name in stranded if self._may_meet_suspects(name)])
        if len(self.usable) == 1 and untested:
            self.groups.append(Group(Purpose.LOOPBACK, (untested[0],)))
        return self.groups

    def _witness(self, name: str) -> bool:
        partners = (result.partner_of(name) for result in self.evidence.pairs(name))
        return any(
            partner in self.members and self.members[partner].subject and partner not in self.evidence.cleared
            for partner in partners
        )

    def _undecided(self, name: str) -> bool:
        evidence = self.evidence
        if len(evidence.pairs(name)) >= MAX_PAIRS_PER_NODE:
            return False
        accusations = evidence.accusations(name)
        if len(accusations) < 2:
            return True
        cleared_mate = any(mate in evidence.cleared for mate in self._unmet(name))
        return (
            evidence.block(name) is not None and cleared_mate and not any(map(evidence.is_local, accusations))
        )

    def _unmet(self, name: str) -> Iterable[str]:
        met = self._met(name)
        return (mate for mate in self.mates[self.evidence.block(name)] if mate not in met)

    def _met(self, name: str) -> set[str]:
        """Partners that there is no point in trying again. A passed pair may need repeating."""
        return {name} | {result.partner_of(name) for result in self.evidence.pairs(name) if not result.passed}

    def _may_meet_suspects(self, name: str) -> bool:
        evidence = self.evidence
        doubtful = [r for r in evidence.pairs(name) if r.partner_of(name) not in evidence.cleared]
        return not evidence.accusations(name) and len(doubtful) < PAIRS_WITH_OTHER_SUSPECTS

    def _has_mate_ahead(self, name: str) -> bool:
        """Whether a block mate that is in a pair now may serve next round, which beats crossing blocks."""
        return any(
            mate not in self.free and (mate in self.evidence.cleared or self._may_meet_suspects(name))
            for mate in self._unmet(name)
        )

    def _perhaps_behind_an_uplink(self, name: str) -> bool:
        """Without labels: slow on all rails with a good partner, yet sound by itself."""
        accusations = self.evidence.accusations(name)
        return (
            self.evidence.block(name) is None
            and len(accusations) == 1
            and self.evidence.pairs(name)[-1] is accusations[0]
            and not common_rails(accusations)
            and self.evidence.looped(name) is True
        )

    def _take(self, name: str, pool: list[str]) -> bool:
        """Pair it with the last node of `pool` that it has not met. True if it has a partner now."""
        if name not in self.free:
            return True
        met = self._met(name)
        for index in reversed(range(len(pool))):
            if pool[index] not in met and pool[index] in self.free:
                self._add(name, pool.pop(index))
                return True
        return False

    def _among_themselves(self, names: Sequence[str]) -> None:
        pool = list(reversed(names))
        while pool:
            self._take(pool.pop(), pool)

    def _add(self, name: str, partner: str) -> None:
        self.free -= {name, partner}
        stress = any(
            self.members[n].strikes or any(result.mixed for result in self.evidence.of.get(n, ()))
            for n in (name, partner)
            if n not in self.evidence.cleared and self.members[n].subject
        )
        self.groups.append(Group(Purpose.PAIR, (name, partner), stress))
