"""Which jobs to run in a round. Most runs need one round, since each job follows up its own failure."""

import heapq
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

from trainready.search.conclusion import conclude
from trainready.search.model import Candidates, Kind, Part, Try

MAX_ROUNDS = 6


def _cut(names: Sequence[str], size: int) -> list[list[str]]:
    """The fewest pieces of at most `size`, as even as can be."""
    pieces = -(-len(names) // size)
    return [list(names[start::pieces]) for start in range(pieces)]


def _by_block(fleet: Candidates, names: Iterable[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for name in names:
        grouped[fleet.members[name].block or ""].append(name)
    return grouped


def _first_groups(fleet: Candidates, names: Sequence[str], rng: random.Random) -> list[list[str]]:
    """Groups that are half from one block and half from another, so that every block's uplink is loaded."""
    blocks, size = _by_block(fleet, names), fleet.group_size
    groups = _cut(blocks.pop("", []), size)
    halves = {block: _cut(own, size // 2) for block, own in blocks.items()}
    queue = sorted((-len(pieces), rng.random(), block) for block, pieces in halves.items())
    while len(queue) > 1:
        both = heapq.heappop(queue)[2], heapq.heappop(queue)[2]
        groups.append([name for block in both for name in halves[block].pop()])
        for block in filter(halves.get, both):
            heapq.heappush(queue, (-len(halves[block]), rng.random(), block))
    rest = [name for pieces in halves.values() for piece in pieces for name in piece]
    if groups and 0 < len(rest) <= size // 2:
        rest = groups.pop() + rest
    return groups + _cut(rest, size)


def _ring(fleet: Candidates, group: Sequence[str]) -> tuple[str, ...]:
    """The order in which every hop changes block."""
    return tuple(name for row in zip_longest(*_by_block(fleet, group).values()) for name in row if name)


def plan(
    fleet: Candidates, tries: Iterable[Try], round: int, taken: Collection[str] = ()
) -> list[tuple[tuple[str, ...], bool]]:
    """The rings that this round still lacks, and whether each is long. It has used `taken` already.

    Only earlier rounds' tries count, so the order in which jobs finish changes nothing.
    """
    if round > MAX_ROUNDS:
        return []
    tries, members = [one for one in tries if one.round < round], fleet.members
    known, rng, met = conclude(fleet, tries), random.Random(f"{fleet.seed}/{round}"), defaultdict[str, set[str]](set)
    for group in {one.members for one in tries}:
        for name in group:
            met[name].update(group)
    usable = sorted(name for name, member in members.items() if member.available and not member.faulty)
    rng.shuffle(usable)
    usable = [name for name in usable if name not in taken]
    blamed = {name: blame for blame in known.blames if not blame.uneven for name in blame.nodes}
    wanted = [n for n in usable if members[n].subject and (n not in met or n in known.unclear)]
    busy = set(wanted) | blamed.keys()
    spare = _by_block(fleet, (n for n in usable if n not in busy and (n in known.passed or n not in met)))

    def is_long(name: str) -> bool:
        return known.odds.get(name, 1 if name in met else members[name].odds) > 1

    def filled(group: list[str], size: int) -> list[str]:
        """The group with good nodes that it has not met, from its own block and then from another."""
        home, seen = members[group[0]].block or "", met.get(group[0], set())
        been = {members[name].block for name in seen if name in members}
        away = min(spare, key=lambda b: (b == home or not spare[b], b in been, -len(spare[b])), default=home)
        for block, most in ((home, max(size // 2, len(group) + 2)), (away, size), (home, size)):
            spare[block].sort(key=lambda name: name not in seen)
            room = min(most, size - (block == home != away and bool(spare[away]) and size > 2)) - len(group)
            group = group + [spare[block].pop() for _ in range(min(room, len(spare[block])))]
        return group

    def tells_more(group: Sequence[str]) -> bool:
        name, blame = group[0], blamed.get(group[0])
        if any(n not in met or members[n].unsettled for n in group if members[n].subject) or is_long(name):
            return True
        new = [other for other in group if other not in met[name]]
        if name in known.passed and (blame or members[name].must_cross):
            return not {members[other].block for other in new} <= {members[n].block for n in met[name] if n in members}
        if blame and blame.unfit and blame.part.kind is not Kind.UPLINK and members[name].block:
            return any(members[other].block == members[name].block for other in new)
        return bool(new)

    doubted = [n for n in wanted if spare and (n in blamed or is_long(n) or members[n].doubted)]
    size, groups = fleet.retest_size, []
    for block, own in _by_block(fleet, doubted).items():
        groups += [filled(piece, size) for piece in _cut(own, size // 2 if block or own[0] not in met else 1)]
    rest = dict.fromkeys(wanted).keys() - set(doubted)
    first = _first_groups(fleet, [name for name in wanted if name in rest], rng)
    groups += [filled(group, 2) if len(group) == 1 else group for group in first]
    groups = list(filter(tells_more, groups))
    doubts = [blame for blame in known.blames if blame.doubt and not known.unclear.isdisjoint(blame.nodes)]
    if any(blame.part.kind is Kind.NODE and not members[blame.part.name].block for blame in doubts):
        groups += _cut([name for name in spare[""] if name not in met], size)  # Any may share its switch.
    if not taken and any(blame.part.kind is Kind.UPLINK and Part(Kind.SPINE) in blame.rivals for blame in doubts):
        ends = sorted(filter(None, spare.values()), key=len)[-2:]  # A ring between other blocks tells which.
        groups += [[names[0] for names in ends]] if len(ends) == 2 else []
    # A node runs alone only if no other job can free a partner for it.
    rings = [group for group in groups if len(group) > 1] or ([] if taken else groups)
    return [(_ring(fleet, group), any(map(is_long, group))) for group in rings]
