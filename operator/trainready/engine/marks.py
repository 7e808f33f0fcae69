"""A hold as taints, annotations, a label and a condition. Only this check's own marks are ever changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trainready.api import names
from trainready.api.report import Verdict
from trainready.api.spec import CheckSpec
from trainready.engine.actions import Event, Mark
from trainready.engine.node import Node
from trainready.engine.remediation import Hold, hands_off, is_tainted
from trainready.engine.state import Reports, State

RELEASED = ("True", "Released")


def _with(holders: tuple[str, ...], check: str, holds: bool) -> tuple[str, ...]:
    return tuple(sorted({*holders, check} if holds else set(holders) - {check}))


def _mark(
    state: State,
    node: Node,
    hold: Hold | None,
    *,
    passed: bool = False,
    verified: bool = False,
    leaving: bool = False,
) -> Mark | None:
    """The change that brings a node to this state, if it needs one."""
    check, keys = state.check.name, state.rig.taints
    label = names.PASSED_LABEL_PREFIX + check
    labels = {label: "true" if passed else None} if passed != (label in node.labels) else {}
    gated = verified and node.has_taint(keys.unverified)
    was_held = check in node.held_by
    if not (labels or gated or hold or was_held or node.condition):
        return None

    held_by = _with(node.held_by, check, hold is not None)
    impaired_by = _with(node.impaired_by, check, hold is not None and hold.kind == "impaired")
    holders = {keys.impaired: set(impaired_by), keys.unhealthy: set(held_by) - set(impaired_by)}
    old_key = (keys.impaired if check in node.impaired_by else keys.unhealthy) if was_held else None
    taints = [taint for taint in node.taints if not (gated and taint["key"] == keys.unverified)]
    if old_key and not holders[old_key] and (ours := node.taint(old_key)):
        taints.remove(ours)

    condition, message, event = node.condition, "", None
    if hold and hold.cause:
        key = keys.impaired if hold.kind == "impaired" else keys.unhealthy
        taint: Mapping[str, Any] = {"key": key, "value": hold.cause.reason.value, "effect": "NoSchedule"}
        present = node.taint(key)
        # Checks that share a taint leave its value, and the condition, to the first of them.
        if present is None or (check == min(holders[key]) and present.get("value") != taint["value"]):
            taints = [t for t in taints if t is not present] + [taint]
            event = Event("Tainted", f"{check}: {hold.cause.reason}: {hold.cause.message}", warning=True)
        if condition is None or condition[0] == "True" or check == held_by[0]:
            condition, message = ("False", hold.cause.reason.value), hold.cause.message
    elif not held_by and condition:
        condition, message = RELEASED, "No check holds this node"
        # Another check's label shows that one still looks after the node.
        if leaving and not any(k.startswith(names.PASSED_LABEL_PREFIX) for k in node.labels if k != label):
            condition = None
    if len(taints) < len(node.taints) and event is None:
        why = "it no longer checks this node" if leaving else "no failure stands" if was_held else "it passed"
        event = Event("Released" if was_held else "Verified", f"{check} removed its taint: {why}")

    changed = Mark(node, tuple(taints), held_by, impaired_by, labels, condition, message, event)
    same = (changed.taints, held_by, impaired_by, condition) == (
        node.taints,
        node.held_by,
        node.impaired_by,
        node.condition,
    )
    return None if same and not labels else changed


def carries_marks(node: Node, check: str) -> bool:
    return check in node.held_by or names.PASSED_LABEL_PREFIX + check in node.labels


def parting_mark(state: State, node: Node, retained: Hold | None = None) -> Mark | None:
    """For a node that the check no longer looks after."""
    if carries_marks(node, state.check.name) or node.name in state.reports:
        return _mark(state, node, retained, leaving=True)
    return None


@dataclass
class FleetMarks:
    taints: list[Mark] = field(default_factory=list)
    """Those that take a node out of service."""
    others: list[Mark] = field(default_factory=list)
    tainted: int = 0
    """Selected nodes that are tainted once all are made."""


def fleet_marks(spec: CheckSpec, state: State, reports: Reports, holds: Mapping[str, Hold]) -> FleetMarks:
    marks = FleetMarks()
    for name, node in state.nodes.items():
        report = reports.get(name)
        if name in state.refusals:
            change = None
        elif hands_off(spec, node):
            change = _mark(state, node, None, leaving=True) if carries_marks(node, state.check.name) else None
        elif report and report.verdict is Verdict.HEALTHY:
            verified = report.progress is not None and report.progress.unverified
            change = _mark(state, node, holds.get(name), passed=True, verified=verified)
        else:
            change = _mark(state, node, holds.get(name))
        tainted = is_tainted(state, replace(node, taints=change.taints) if change else node)
        marks.tainted += tainted
        if change:
            (marks.taints if tainted and not is_tainted(state, node) else marks.others).append(change)
    for node in state.unselected:
        if node.name not in state.refusals and (change := parting_mark(state, node)):
            marks.others.append(change)
    return marks
