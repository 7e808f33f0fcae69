"""Faults that many nodes show alike belong to the switch that they share."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from statistics import median

from trainready.findings import REASONS, Assessment, Finding, Reason, Scope, Severity, finding

LEAST_NODES = 3
NEARLY_ALL = 0.75

_LIFTS = {Reason.LINK_DOWN: Reason.RAIL_DOWN, Reason.LINK_SPEED_LOW: Reason.RAIL_SLOW}
_AS_SEEN = {lifted: seen for seen, lifted in _LIFTS.items()}
_BY_RAIL = {*_LIFTS, Reason.LINK_ERRORS}
_ERRORS_FIX = "Check the leaf switch of that rail: its log, its uptime, its power and its port counters."

_Fault = tuple[Reason, int | None]


def lift_to_switches(
    found: Mapping[str, Assessment],
    blocks: Mapping[str, str | None],
    others: Mapping[str, Sequence[Finding]] | None = None,
    rails: int = 0,
) -> dict[str, Assessment]:
    """The assessments in `found`, with shared faults put on their switch. `others` has the rest's open ones.

    `rails` is the number of compute NICs that each has.
    Without the rest, a retest of only the failing nodes would see a fault on every node that it knows.
    """
    known = {**(others or {}), **{node: assessment.findings for node, assessment in found.items()}}
    sizes = Counter(blocks.get(node) for node in known)
    # A watcher's findings leave out the wrong cables, which are among the node's open ones.
    leaves = {node: _leaves([*(others or {}).get(node, ()), *known[node]]) for node in known}
    counts: dict[_Fault, Counter[str | None]] = defaultdict(Counter)
    for node, findings in known.items():
        for fault in {_fault(one, leaves[node]) for one in findings}:
            counts[fault][blocks.get(node)] += 1
    switches = {
        (fault, block)
        for fault in counts
        if fault[0] in _BY_RAIL and fault[1] is not None
        for block in _faulty_blocks(fault, counts, sizes, rails)
    }

    def lift(one: Finding, node: str) -> Finding:
        fault, block = _fault(one, leaves[node]), blocks.get(node)
        if (fault, block) in switches:
            return _on_switch(one.replace(rail=fault[1]), block, counts[fault][block], sizes[block])
        if one.reason is Reason.PAUSE_STORM:
            return _storm(one, block, counts[fault][block], sizes[block])
        return one.replace(block=block) if one.reason is Reason.CONGESTION else one

    return {
        node: Assessment(
            tuple(lift(one, node) for one in assessment.findings),
            assessment.ruled_out | {_LIFTS[reason] for reason in assessment.ruled_out & _LIFTS.keys()},
        )
        for node, assessment in found.items()
    }


def _leaves(findings: Sequence[Finding]) -> dict[int | None, int | None]:
    """For each rail whose cable is swapped with another of the node's, the rail whose leaf it goes to."""
    wrong = [one for one in findings if one.reason is Reason.MISCABLED and one.rail is not None]
    pairs = product(wrong, repeat=2)
    return {
        one.rail: other.rail for one, other in pairs if one.observed in (other.expected or "").split(", ")
    }


def _fault(one: Finding, leaves: Mapping[int | None, int | None]) -> _Fault:
    """The finding's reason and leaf. One that is already about a switch has its leaf's rail."""
    reason = _AS_SEEN.get(one.reason, one.reason)
    rail = one.rail if one.scope is Scope.FABRIC else leaves.get(one.rail, one.rail)
    return reason, rail if reason in _BY_RAIL else None


def _faulty_blocks(
    fault: _Fault, counts: Mapping[_Fault, Counter[str | None]], sizes: Counter[str | None], rails: int
) -> list[str | None]:
    failing = counts[fault]
    faulty: list[str | None] = [
        block
        for block, count in failing.items()
        if block is not None and count >= max(LEAST_NODES, NEARLY_ALL * sizes[block])
    ]
    if len(faulty) == len(sizes):
        return []  # No one switch explains a fault that every block has.
    # In a large fleet a few cables fail on every rail by chance, so the rail must stand out from the others.
    others = [tally[None] for other, tally in counts.items() if other[0] is fault[0] and other != fault]
    chance = median(others + [0] * (rails - 1 - len(others)) or [0])
    if failing[None] >= LEAST_NODES + 3 * chance and failing.total() * 2 <= sizes.total():
        faulty.append(None)
    return faulty


def _on_switch(one: Finding, block: str | None, count: int, size: int) -> Finding:
    state = "is down" if one.reason is Reason.LINK_DOWN else "is slow"
    where = f"{count} of {size} nodes in {block}" if block else f"{count} nodes, which may share a switch"
    if one.reason is Reason.LINK_ERRORS:
        message = f"Rail {one.rail} flaps or has errors on {where}."
        return one.replace(scope=Scope.FABRIC, block=block, message=message, fix=_ERRORS_FIX)
    return finding(
        _LIFTS[one.reason],
        f"Rail {one.rail} {state} on {where}.",
        block=block,
        **one.model_dump(include={"node", "device", "rail", "observed", "expected"}, by_alias=False),
    )


def _storm(one: Finding, block: str | None, count: int, size: int) -> Finding:
    """A pause storm, which spreads through its switch, or mere congestion if few nodes are paused."""
    if count >= (max(2, size / 2) if block else LEAST_NODES):
        return one.replace(block=block)
    congestion = REASONS[Reason.CONGESTION]
    return one.replace(reason=Reason.CONGESTION, severity=Severity.WARNING, fix=congestion.fix, block=block)
