"""Forming groups of many nodes: the first round's, and those that retest an uplink."""

import heapq
import random
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from trainready.api.trial import Purpose
from trainready.search.evidence import Evidence
from trainready.search.model import Group
from trainready.search.switches import Uplinks

MAX_GROUPS_PER_UPLINK = 8


def _cut(names: Sequence[str], size: int) -> list[list[str]]:
    """The fewest pieces of at most `size`, as even as can be."""
    pieces = -(-len(names) // size)
    return [list(names[start::pieces]) for start in range(pieces)]


def _alternate(one: Sequence[str], other: Sequence[str]) -> tuple[str, ...]:
    """A ring in which every hop changes block, so that it loads the uplinks."""
    return tuple(name for both in zip_longest(one, other) for name in both if name is not None)


def screening_groups(
    by_block: Mapping[str | None, Sequence[str]], size: int, *, across_blocks: bool, rng: random.Random
) -> list[Group]:
    """Half of each group from one block and half from another, with ever different blocks side by side.

    A node left over is in no group: the next round finds it a partner that has passed.
    """
    rest = {block: list(names) for block, names in by_block.items()}
    rings = []
    if across_blocks:
        halves = {block: _cut(names, size // 2) for block, names in rest.items() if block is not None}
        queue = [(-len(pieces), rng.random(), block) for block, pieces in halves.items()]
        heapq.heapify(queue)
        while len(queue) > 1:
            blocks = heapq.heappop(queue)[2], heapq.heappop(queue)[2]
            rings.append(_alternate(*(halves[block].pop() for block in blocks)))
            for block in blocks:
                if halves[block]:
                    heapq.heappush(queue, (-len(halves[block]), rng.random(), block))
        rest.update({block: [name for piece in pieces for name in piece] for block, pieces in halves.items()})
    rings += [tuple(piece) for names in rest.values() for piece in _cut(names, size)]
    return [Group(Purpose.SCREEN, ring) for ring in rings if len(ring) > 1]


def uplink_groups(
    evidence: Evidence, uplinks: Uplinks, free: dict[str | None, list[str]], started: Mapping[str | None, int]
) -> list[Group]:
    """Each doubtful block against the blocks that it has met least. Takes its nodes out of `free`.

    `started` counts each block's nodes that this round has used already.
    """
    half = evidence.fleet.group_size // 2
    met = {
        block: [other for result in uplinks.tried.get(block, ()) for other in evidence.blocks(result)]
        for block in uplinks.to_test
    }
    groups = []
    for turn in range(MAX_GROUPS_PER_UPLINK):
        for block in uplinks.to_test:
            others = [b for b, names in free.items() if names and b not in (None, block, *uplinks.slow)]
            if not free.get(block) or not others:
                continue
            if started.get(block, 0) + turn * half >= MAX_GROUPS_PER_UPLINK * half:
                continue
            other = min(others, key=lambda b: (met[block].count(b or ""), b not in uplinks.sound, b))
            met[block].append(other or "")
            count = min(half, len(free[block]), len(free[other]))
            ends = [[free[b].pop() for _ in range(count)] for b in (block, other)]
            groups.append(Group(Purpose.UPLINK, _alternate(*ends), stress=True))
    return groups
