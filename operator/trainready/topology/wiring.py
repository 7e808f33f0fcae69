"""The blocks and rails that follow from which switches the nodes are cabled to.

Sharing one switch does not put two nodes in a block, or one wrong cable would join two blocks. They must
share most of their cables' switches. Nodes with the same cables count as one, so the work grows with the
number of blocks.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from trainready.api.cabling import Cabling, Leaf

NEARLY_ALL = 0.75
_NAME_BYTES = 48

Leaves = tuple[Leaf, ...]
Place = tuple[int, int | None]
"""A rail and a plane. A bond's members have the same place, since it does not matter which goes where."""


def is_usual(count: int, total: int) -> bool:
    """Whether so many of `total` nodes set the rule for the rest."""
    return count >= 2 and count * 2 > total and count >= NEARLY_ALL * (total - 1)


def switch_names(leaves: Iterable[Leaf]) -> dict[str, str]:
    """What to call each switch, by its ID. A name that several have comes with the ID."""
    names = {leaf.id: leaf.name for leaf in leaves}
    uses = Counter(names.values())
    return {id: f"{name} ({id})" if name and uses[name] > 1 else name or id for id, name in names.items()}


@dataclass(eq=False)
class Block:
    switches: Counter[str]
    """How many cables its typical node has to each switch."""
    nodes: dict[Leaves, list[str]] = field(default_factory=dict)
    """Its nodes by their cables, the typical ones first."""

    @cached_property
    def rails(self) -> dict[Place, list[str]]:
        """The switches that nearly all of its nodes have in each place, among those that know theirs."""
        known: Counter[Place] = Counter()
        votes: Counter[tuple[Place, str]] = Counter()
        for leaves, nodes in self.nodes.items():
            ends = {((leaf.rail, leaf.plane), leaf.id) for leaf in leaves}
            votes.update(dict.fromkeys(ends, len(nodes)))
            known.update(dict.fromkeys((place for place, _ in ends), len(nodes)))
        rails = defaultdict(list)
        for place, switch in sorted(votes, key=lambda end: (end[0][0], end[0][1] or 0, end[1])):
            if is_usual(votes[place, switch], known[place]):
                rails[place].append(switch)
        return dict(rails)

    def takes(self, switches: Counter[str], nodes: int) -> bool:
        """Whether nodes with these cables belong here. A few nodes with two cables may have one wrong."""
        shared, cables = (switches & self.switches).total(), switches.total()
        return shared * 2 > cables or (cables == 2 and nodes < len(next(iter(self.nodes.values()))))


class Wiring:
    def __init__(self, cablings: Mapping[str, Cabling]) -> None:
        """`cablings` are by node, with the block that each had so far."""
        self._cablings = cablings
        # Like nodes share one object, and hashing that once spares most of the work.
        same: dict[int, list[str]] = defaultdict(list)
        for node, cabling in cablings.items():
            same[id(cabling)].append(node)
        self._alike: dict[Leaves, list[str]] = defaultdict(list)
        for nodes in same.values():
            if leaves := cablings[nodes[0]].leaves:
                self._alike[leaves] += nodes

    @cached_property
    def switch_names(self) -> dict[str, str]:
        return switch_names(leaf for leaves in self._alike for leaf in leaves)

    @cached_property
    def blocks(self) -> list[Block]:
        """The fullest and commonest sets of cables start a block each, and the rest join the nearest."""
        blocks: list[Block] = []
        through: dict[str, list[Block]] = defaultdict(list)
        for leaves, nodes in sorted(self._alike.items(), key=lambda s: (-len(s[0]), -len(s[1]), min(s[1]))):
            switches = Counter(leaf.id for leaf in leaves)
            near = dict.fromkeys(block for switch in switches for block in through[switch])
            fitting = [block for block in near if block.takes(switches, len(nodes))]
            block = max(fitting, key=lambda one: (switches & one.switches).total(), default=None)
            if block is None:
                blocks.append(block := Block(switches))
                for switch in switches:
                    through[switch].append(block)
            block.nodes[leaves] = nodes
        # Where most nodes have switches to themselves, those are their DPUs or hypervisors.
        alone = sum(sum(map(len, block.nodes.values())) == 1 for block in blocks)
        return blocks if alone * 2 <= sum(map(len, self._alike.values())) else []

    @cached_property
    def block_of(self) -> dict[str, Block]:
        return {node: block for block in self.blocks for nodes in block.nodes.values() for node in nodes}

    @cached_property
    def block_names(self) -> dict[Block, str]:
        """Each block is named after its first switch, and keeps a name for as long as it has that switch."""
        names: dict[str, Block] = {}
        for block in self.blocks:
            former = Counter(self._cablings[n].block for nodes in block.nodes.values() for n in nodes)
            choices = [_block_name(self.switch_names[switch]) for switch in block.switches]
            free = [name for name in choices if name not in names]
            spare = _block_name(
                " ".join(f"{switch}:{n}" for switch, n in block.switches.items()), digest=True
            )
            names[max(free, key=former.__getitem__, default=spare)] = block
        return {block: name for name, block in names.items()}


def _block_name(switch: str, *, digest: bool = False) -> str:
    """A name that would do as a label's value, as those of all other blocks do."""
    plain = re.sub(r"[^A-Za-z0-9._]+", "-", switch).strip("-._")
    if digest or not 0 < len(plain) <= _NAME_BYTES:
        plain = f"{plain[:_NAME_BYTES]}-{hashlib.sha256(switch.encode()).hexdigest()[:6]}".lstrip("-")
    return f"block-{plain}"
