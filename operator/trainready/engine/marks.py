"""A hold as taints, annotations, a label and a condition. Only this check's own marks are ever changed."""

from collections.abc import Mapping
from typing import Any

from trainready.api import names
from trainready.engine.actions import Event, Mark
from trainready.engine.node import Node
from trainready.engine.remediation import Hold

RELEASED = ("True", "Released")


def _with(holders: tuple[str, ...], check: str, holds: bool) -> tuple[str, ...]:
    return tuple(sorted({*holders, check} if holds else set(holders) - {check}))


def mark(
    node: Node,
    check: str,
    keys: names.TaintKeys,
    hold: Hold | None,
    *,
    passed: bool = False,
    verified: bool = False,
    leaving: bool = False,
) -> Mark | None:
    """The change that brings a node to this state, if it needs one."""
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
