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

from trainready.topology.leaves import Leaf, Leaves

NEARLY_ALL = 0.75
_NAME_BYTES = 48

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


def _place(leaf: Leaf) -> Place:
    return leaf.rail, leaf.plane


@dataclass(eq=False)
class Block:
    typical: list[Leaf] = field(default_factory=list)
    """Its first nodes' cables. Later nodes fill in the places where those got no answer."""
    nodes: dict[Leaves, list[str]] = field(default_factory=dict)
    """Its nodes by their cables, the typical ones first."""

    @property
    def switches(self) -> Counter[str]:
        return Counter(leaf.id for leaf in self.typical)

    @property
    def first(self) -> list[str]:
        return next(iter(self.nodes.values()))

    def _known(self, leaves: Leaves, *, known: bool = True) -> list[Leaf]:
        places = set(map(_place, self.typical))
        return [leaf for leaf in leaves if (_place(leaf) in places) is known]

    def shared(self, leaves: Leaves) -> int:
        """How many of these cables go to its switches."""
        return (Counter(leaf.id for leaf in leaves) & self.switches).total()

    def takes(self, leaves: Leaves, nodes: list[str]) -> bool:
        """Whether nodes with these cables belong here. A few nodes with two cables may have one wrong."""
        most = self.shared(leaves) * 2 > len(self._known(leaves))
        return most or (len(leaves) == 2 and len(nodes) < len(self.first))

    def add(self, leaves: Leaves, nodes: list[str]) -> None:
        self.typical += self._known(leaves, known=False)
        self.nodes[leaves] = nodes

    @cached_property
    def rails(self) -> dict[Place, list[str]]:
        """The switches of each place, where nearly all nodes that know theirs agree on them."""
        known: Counter[Place] = Counter()
        votes: dict[Place, Counter[str]] = defaultdict(Counter)
        for leaves, nodes in self.nodes.items():
            known.update(dict.fromkeys(map(_place, leaves), len(nodes)))
            for place, switch in {(_place(leaf), leaf.id) for leaf in leaves}:
                votes[place][switch] += len(nodes)
        members = Counter(place for place, _ in {(_place(leaf), leaf.id) for leaf in self.typical})
        usual = {
            place: sorted(switch for switch, count in votes[place].items() if is_usual(count, known[place]))
            for place in sorted(votes, key=lambda place: (place[0], place[1] or 0))
        }
        return {place: switches for place, switches in usual.items() if len(switches) >= members[place]}


class Wiring:
    def __init__(self, alike: Mapping[Leaves, list[str]], former: Mapping[str, str | None]) -> None:
        """`alike` has the nodes with each set of leaves, and `former` the block that each node had so far."""
        self._alike, self._former = alike, former

    @cached_property
    def switch_names(self) -> dict[str, str]:
        return switch_names(leaf for leaves in self._alike for leaf in leaves)

    @cached_property
    def blocks(self) -> list[Block]:
        """The fullest and commonest sets of cables start a block each, and the rest join the nearest."""
        blocks: list[Block] = []
        through: dict[str, list[Block]] = defaultdict(list)
        for leaves, nodes in sorted(self._alike.items(), key=lambda s: (-len(s[0]), -len(s[1]), min(s[1]))):
            near = dict.fromkeys(block for leaf in leaves for block in through[leaf.id])
            # Where the cables leave a choice, nodes stay in the block that they were in.
            former = self._former[min(nodes)]
            fits = {
                block: (block.shared(leaves), self._former[min(block.first)] == former)
                for block in near
                if block.takes(leaves, nodes)
            }
            if not fits:
                blocks.append(Block())
            block = max(fits, key=fits.__getitem__, default=blocks[-1])
            block.add(leaves, nodes)
            for switch in block.switches:
                through[switch].append(block)
        # Where most nodes have switches to themselves, those are their DPUs or hypervisors.
        alone = sum(sum(map(len, block.nodes.values())) == 1 for block in blocks)
        return blocks if alone * 2 <= sum(map(len, self._alike.values())) else []

    @cached_property
    def block_of(self) -> dict[str, Block]:
        return {node: block for block in self.blocks for nodes in block.nodes.values() for node in nodes}

    @cached_property
    def leaves_of(self) -> dict[str, Leaves]:
        return {node: leaves for leaves, nodes in self._alike.items() for node in nodes}

    @cached_property
    def block_names(self) -> dict[Block, str]:
        """Each block is named after its first switch, and keeps its name unless another has that switch."""
        names: dict[str, Block] = {}
        after = {switch: _block_name(name) for switch, name in self.switch_names.items()}
        in_use = {after[switch] for block in self.blocks for switch in block.switches}
        for block in self.blocks:
            former = Counter(self._former[n] for nodes in block.nodes.values() for n in nodes)
            gone = sorted(name for name in former if name and name not in in_use)
            free = [name for name in (*map(after.__getitem__, block.switches), *gone) if name not in names]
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
