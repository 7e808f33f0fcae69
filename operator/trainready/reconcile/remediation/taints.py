"""Writing holds as taints, annotations, a label and a condition. What others set is never changed."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from trainready.api import names
from trainready.api.holds import Hold
from trainready.api.open_findings import under_test
from trainready.api.repair import RepairRequest
from trainready.api.report import NodeState, ReportStatus, Verdict
from trainready.api.spec import CheckSpec
from trainready.checks.cluster import Reports
from trainready.checks.registry import RELEASING
from trainready.facts.node import Node
from trainready.findings import Reason
from trainready.reconcile.actions import Event, NodePatch
from trainready.reconcile.remediation.budget import RemediationPlan
from trainready.reconcile.remediation.quarantine import (
    Holds,
    carries_marks,
    hands_off,
    holds_on,
    holds_without,
    is_tainted,
)
from trainready.reconcile.remediation.repair_marks import upheld, with_request
from trainready.reconcile.remediation.startup_taint import NEVER_VERIFIED_LABEL, Taints, exchanged
from trainready.reconcile.state import State

RELEASED = ("True", "Released")
BUDGET_EXCEEDED = "TaintBudgetExceeded"
_WITHDRAWN = "an edit, or a repair that it needs no NCCL test for, has ended the failure"


def _tainted(state: State, node: Node, before: Holds, holds: Holds) -> tuple[Taints, Holds]:
    """The node's taints under these holds, and the holds with the value of the taint that each relies on."""
    taints = list(node.taints)
    holds = {check: hold.replace(taint=None) for check, hold in sorted(holds.items())}
    for kind in ("unhealthy", "impaired"):
        key = state.operator.taints.of(kind)
        present = node.taint(key)
        if present and not any(hold.kind == kind and hold.taint for hold in before.values()):
            continue
        # Checks that share a taint leave its value to the first of them.
        active = [hold for hold in holds.values() if hold.kind == kind and hold.active]
        value = active[0].reason.value if active else None
        holds |= {hold.check: hold.replace(taint=value) for hold in active}
        if present is None or present.get("value") != value:
            taints = [taint for taint in taints if taint is not present]
            taints += [{"key": key, "value": value, "effect": "NoSchedule"}] if value else []
    return taints, holds


def _cause(hold: Hold) -> str:
    return f"{hold.reason}: {hold.findings[0].message}" if hold.findings else hold.reason


def _condition(node: Node, before: Holds, holds: Holds, last: bool) -> tuple[tuple[str, str] | None, str]:
    """TrainingReady and its message. It is False only with a taint, since automation may act on it."""
    ours = {RELEASED[1], *(hold.reason for hold in before.values())}
    if node.condition and node.condition[1] not in ours and not Reason.knows(node.condition[1]):
        return node.condition, ""
    if not holds:
        return (RELEASED if node.condition and not last else None), "No check holds this node"
    hold = min(holds.values(), key=lambda hold: (not hold.active, hold.check))
    if hold.active:
        return ("False", hold.reason.value), hold.findings[0].message if hold.findings else ""
    why = "a person removed the taint" if hold.overruled else f"{BUDGET_EXCEEDED} in check {hold.check}"
    return ("Unknown", hold.reason.value), f"Not tainted: {why}. {_cause(hold)}"


def _events(state: State, node: Node, holds: Holds, taints: Taints, why_released: str) -> Iterator[Event]:
    check, recorded = state.check.name, {hold.check: hold for hold in node.holds}
    added = {taint["key"] for taint in taints if taint not in node.taints}
    for hold in holds.values():
        old = recorded.get(hold.check)
        if hold.overruled and hold.check in node.held_by and not (old and old.overruled):
            yield Event("Overruled", f"A person removed the taint of {hold.check}, for {_cause(hold)}", True)
        elif hold.held_back and hold.check == check and not (old and old.held_back):
            yield Event(BUDGET_EXCEEDED, f"{hold.check} has no room for a taint: {_cause(hold)}", True)
        elif hold.taint and hold.taint == hold.reason and state.operator.taints.of(hold.kind) in added:
            yield Event("Tainted", f"{hold.check}: {_cause(hold)}", warning=True)
    for gone in sorted({*node.held_by, *recorded} - holds.keys()):
        holder = next((hold.check for hold in holds.values() if hold.inherited_from == gone), check)
        if holder != gone:
            yield Event("TakenOver", f"{holder} holds this node in place of {gone}, until it passes")
    if len(taints) < len(node.taints):
        held = check in node.held_by
        why = why_released if held else "it passed"
        yield Event("Released" if held else "Verified", f"{check} removed its taint: {why}")


def _patch(
    state: State,
    node: Node,
    holds: Holds | None,
    now: datetime,
    report: ReportStatus | None = None,
    *,
    leaving: bool = False,
    requests: Mapping[str, RepairRequest | None] | None = None,
) -> NodePatch | None:
    """The change that brings a node in line with the holds and its report. With `holds` None, they stay.

    Its request for repair is the one in `requests`, or else the one that it has, while the holds support it.
    """
    passed = report is not None and report.verdict is Verdict.HEALTHY
    # A node that fails, or has yet to pass after a failure, keeps no TrainingReady of True.
    failing = report is not None and report.life.state in (NodeState.FAILED, NodeState.RECOVERING)
    keys, label = state.operator.taints, names.PASSED_LABEL_PREFIX + state.check.name
    labels: dict[str, str | None] = (
        {label: "true" if passed else None} if passed != (label in node.labels) else {}
    )
    verified = report is not None and _verified(state, report) and node.has_taint(keys.unverified)
    marked = node.held_by or node.holds or node.condition or NEVER_VERIFIED_LABEL in node.labels
    if not (labels or verified or holds or marked or node.repair or node.repair_conditions):
        return None

    before = holds_on(node, keys, now)
    taints, holds = _tainted(state, node, before, before if holds is None else holds)
    taints = [taint for taint in taints if not (verified and taint["key"] == keys.unverified)]
    # Another check's label shows that one still looks after the node.
    last = leaving and not any(k.startswith(names.PASSED_LABEL_PREFIX) for k in node.labels if k != label)
    condition, message = _condition(node, before, holds, last or failing)
    why = "it no longer checks this node" if leaving else "it passed" if passed else _WITHDRAWN
    events = tuple(_events(state, node, holds, taints, why))
    # A person's removal of the taint counts even if the hold that it overruled ends now.
    overruled = {check: hold for check, hold in before.items() if hold.overruled}
    failed = failing and bool(report and report.progress and report.progress.unverified)
    taints, noted = exchanged(node, keys, taints, overruled | holds, failed=failed, passed=passed)
    change = NodePatch(node, tuple(taints), tuple(holds.values()), labels | noted, condition, message, events)
    request = upheld(state, node, (requests or {}).get(node.name, node.repair), holds, leaving=leaving)
    change = with_request(change, request, last=last and request is None)
    return (
        change if change.changes_metadata or change.repair_conditions or condition != node.condition else None
    )


def parting_patch(state: State, node: Node, now: datetime, *, retain: bool = False) -> NodePatch | None:
    """The change to a node that the check no longer selects."""
    if carries_marks(node, state.check.name) or node.name in state.reports:
        return _patch(state, node, holds_without(state, node, now, retain=retain), now, leaving=True)
    return None


def hands_off_patch(state: State, node: Node, now: datetime) -> NodePatch | None:
    """The change that clears a node that the check may not touch, in Observe mode or after an opt-out."""
    if not carries_marks(node, state.check.name):
        return None
    holds = holds_on(node, state.operator.taints, now)
    return _patch(state, node, {c: h for c, h in holds.items() if c != state.check.name}, now, leaving=True)


def _lapsed_patch(state: State, node: Node, now: datetime) -> NodePatch | None:
    """The change that does nothing but end a request for repair that no longer holds."""
    if node.repair and not upheld(state, node, node.repair, holds_on(node, state.operator.taints, now)):
        return with_request(NodePatch(node, node.taints, node.holds, {}, node.condition), None)
    return None


def upkeep_patches(state: State, done: Collection[str], now: datetime) -> list[NodePatch]:
    """While the spec is invalid: the changes that end requests for repair after a reboot or a release."""
    nodes = (node for node in state.all_nodes if node.name not in done and node.name not in state.refusals)
    return [change for node in nodes if (change := _lapsed_patch(state, node, now))]


def _verified(state: State, report: ReportStatus) -> bool:
    """Whether the node has passed all the tests that it can run, since it got the unverified taint."""
    progress = report.progress
    if progress is None or not progress.unverified:
        return False
    if report.life.state is NodeState.PROBE_ONLY and not under_test(state.check.status.run, report):
        return (
            report.verdict is Verdict.UNTESTED
            and RELEASING.after in progress.finished
            and not progress.problem
        )
    return report.verdict is Verdict.HEALTHY


@dataclass
class NodePatches:
    taints: list[NodePatch] = field(default_factory=list)
    """The patches that take a node out of service."""
    others: list[NodePatch] = field(default_factory=list)
    tainted: int = 0
    """How many selected nodes are tainted once all patches are made."""


def node_patches(
    spec: CheckSpec,
    state: State,
    reports: Reports,
    left: Reports,
    remediation: RemediationPlan,
    requests: Mapping[str, RepairRequest | None],
    now: datetime,
) -> NodePatches:
    patches = NodePatches()
    for name, node in state.nodes.items():
        if name in state.refusals:
            change = None
        elif hands_off(spec, node):
            change = hands_off_patch(state, node, now)
        else:
            change = _patch(
                state, node, remediation.holds.get(name), now, reports.get(name), requests=requests
            )
        tainted = is_tainted(state, replace(node, taints=change.taints) if change else node)
        patches.tainted += tainted
        if change:
            (patches.taints if tainted and not is_tainted(state, node) else patches.others).append(change)
    for node in state.unselected:
        if node.name in state.refusals:
            continue
        if node.name not in left:
            change = parting_patch(state, node, now)
            if change is None and node.repair and not hands_off(spec, node):
                change = _lapsed_patch(state, node, now)  # It would keep a place in the budget for ever.
        elif hands_off(spec, node):
            change = hands_off_patch(state, node, now)
        else:
            change = _patch(state, node, None, now)
        patches.others += [change] if change else []
    return patches
