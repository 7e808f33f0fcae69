"""Reading the holds on a node, and passing them on. A hold is a check's record of why it wants a taint."""

from collections.abc import Iterable
from datetime import datetime

from trainready.api import names
from trainready.api.holds import Hold, Kind
from trainready.api.open_findings import MAX_FINDINGS, blames_node
from trainready.api.report import NodeFinding
from trainready.api.spec import CheckSpec
from trainready.facts.node import Node
from trainready.findings import Reason, one_line
from trainready.reconcile.state import State

Holds = dict[str, Hold]
"""The holds on one node, by the check's name."""

MAX_MESSAGE_BYTES = 300


def hands_off(spec: CheckSpec, node: Node) -> bool:
    return spec.remediation.mode == "Observe" or names.OPT_OUT_LABEL in node.labels


def is_tainted(state: State, node: Node) -> bool:
    return bool(node.taint(state.operator.taints.unhealthy) or node.taint(state.operator.taints.impaired))


def carries_marks(node: Node, check: str) -> bool:
    held = check in node.held_by or any(hold.check == check for hold in node.holds)
    asked = node.repair is not None and node.repair.check == check
    return held or asked or names.PASSED_LABEL_PREFIX + check in node.labels


def brief(findings: Iterable[NodeFinding]) -> tuple[NodeFinding, ...]:
    """The findings as a hold keeps them."""
    bare = {"workloads": None, "run": None, "not_retested": None}
    kept = {f.identity: f.replace(message=one_line(f.message, MAX_MESSAGE_BYTES), **bare) for f in findings}
    return tuple(kept.values())[:MAX_FINDINGS]


def hold_for(check: str, cause: NodeFinding, causes: Iterable[NodeFinding]) -> Hold:
    kind: Kind = "unhealthy" if blames_node(cause) else "impaired"
    return Hold(check=check, kind=kind, reason=cause.reason, findings=brief([cause, *causes]))


def _unrecorded(node: Node, check: str, kind: Kind, key: str) -> Hold:
    """A hold that only `held-by` records. The taint counts as ours if its value is one of our reasons."""
    present = node.taint(key)
    value = present.get("value") if present else None
    told = (value, node.condition and node.condition[1], Reason.NOT_MEASURED)
    reason = Reason(next(name for name in told if name and Reason.knows(name)))
    return Hold(check=check, kind=kind, reason=reason, taint=None if present and value != reason else reason)


def holds_on(node: Node, keys: names.TaintKeys, now: datetime) -> Holds:
    """Every check's hold, after what people have done to the taints since it was written."""
    recorded = {hold.check: hold for hold in node.holds}
    holds = {check: hold for check, hold in recorded.items() if hold.held_back}
    for check in node.held_by:
        kind: Kind = "impaired" if check in node.impaired_by else "unhealthy"
        hold, present = recorded.get(check), node.taint(keys.of(kind))
        if hold is None or hold.kind != kind or hold.held_back:
            hold = _unrecorded(node, check, kind, keys.of(kind))
        if hold.taint and present is None:
            hold = hold.replace(taint=None, overruled=now.replace(microsecond=0))
        elif hold.taint and present and present.get("value") != hold.taint:
            hold = hold.replace(taint=None)
        elif hold.active and present is None:
            hold = hold.replace(held_back=True)  # Someone else's taint served for ours, and is gone.
        holds[check] = hold
    return holds


def our_taint_keys(node: Node, keys: names.TaintKeys, now: datetime) -> set[str]:
    """The keys of the taints that checks have set on the node. People may use the same keys."""
    return {keys.of(hold.kind) for hold in holds_on(node, keys, now).values() if hold.taint}


def _precedence(hold: Hold) -> tuple[bool, ...]:
    """The stricter hold first, and then the one that the taint names, so that its value stays."""
    return not hold.active, hold.kind != "unhealthy", hold.reason != hold.taint


def handed_over(holds: Holds, previous: str, successor: str) -> Holds:
    """The holds once `successor` has taken over that of `previous`. Of two, the stricter one stays."""
    theirs, own = holds[previous], holds.get(successor)
    both = sorted(filter(None, (own, theirs)), key=_precedence)
    findings = brief(found for hold in both for found in hold.findings)
    others = {check: hold for check, hold in holds.items() if check != previous}
    return others | {successor: both[0].replace(check=successor, findings=findings, inherited_from=previous)}


def holds_seen_by(spec: CheckSpec, state: State, node: Node, now: datetime) -> Holds:
    """The holds on a selected node, once this check has taken over those of checks that are gone."""
    if not (node.held_by or node.holds):
        return {}
    holds = holds_on(node, state.operator.taints, now)
    for check in sorted(holds.keys() - state.checks.keys() - {state.check.name}):
        holds = holds if hands_off(spec, node) else handed_over(holds, check, state.check.name)
    return holds


def holds_without(state: State, node: Node, now: datetime, *, retain: bool = False) -> Holds:
    """The holds on a node that this check gives up. Another check that selects the node takes over."""
    holds, check = holds_on(node, state.operator.taints, now), state.check.name
    if check not in holds:
        return holds
    others = (name for name, selector in state.checks.items() if selector and selector.matches(node.labels))
    if (successor := min(others, default=None)) and names.OPT_OUT_LABEL not in node.labels:
        return handed_over(holds, check, successor)
    return {name: hold for name, hold in holds.items() if name != check or (retain and hold.active)}
