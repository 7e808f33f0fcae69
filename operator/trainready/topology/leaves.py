"""A node's leaf switches, and how a report stores them.

The cables stay packed. A hash beside them tells which nodes are cabled alike, so that one node of each kind
is unpacked.
"""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from trainready.api.cabling import Cabling
from trainready.api.report import ReportStatus, one_copy
from trainready.facts.cables import Cables
from trainready.facts.network.layout import Layout
from trainready.facts.packed import pack, unpack


class Leaf(NamedTuple):
    """The switch at the other end of a compute NIC's cable."""

    rail: int
    plane: int | None
    id: str
    name: str | None


Leaves = tuple[Leaf, ...]


def cables_of(report: ReportStatus) -> Cables:
    return unpack(Cables, report.evidence.cables) or Cables()


def leaves_of(report: ReportStatus) -> Leaves:
    return _unpacked(report.evidence.cables) if report.cabling else ()


@lru_cache(maxsize=2048)  # A review reads one node of each block, and 5,000 nodes make 1,250 racks of four.
def _unpacked(packed: str | None) -> Leaves:
    return _leaves(unpack(Cables, packed) or Cables())


def _leaves(known: Cables) -> Leaves:
    leaves = (
        Leaf(cable.rail, cable.plane, cable.neighbor.id, cable.neighbor.name)
        for cable in known.cables
        if cable.neighbor and cable.rail is not None
    )
    return tuple(sorted(leaves, key=lambda leaf: (leaf.rail, leaf.plane or 0, leaf.name or "", leaf.id)))


def on_rails(known: Cables, layout: Layout) -> Cables:
    """The cables with their rails. Those of storage and management NICs get none, and so make no blocks."""
    rails = {rail.pci_address or rail.device: rail.index for rail in layout.rails}
    return known.replace(cables=tuple(c.replace(rail=rails.get(c.address or c.nic)) for c in known.cables))


def storing(report: ReportStatus, known: Cables) -> ReportStatus:
    """The report with these cables. It keeps its block until the next review."""
    cabling = None
    if leaves := _leaves(known):
        switches = hashlib.sha256(repr(leaves).encode()).hexdigest()[:16]
        cabling = one_copy(Cabling(block=report.cabling and report.cabling.block, switches=switches))
    return report.replace(cabling=cabling, evidence=report.evidence.replace(cables=pack(known)))
