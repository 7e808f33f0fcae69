"""How a request for repair shows on its node: an annotation, a condition, and the provider's labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from trainready.api.repair import CONDITIONS, RepairRequest
from trainready.facts.node import Node
from trainready.findings import RepairAction
from trainready.reconcile.actions import Event, NodePatch
from trainready.reconcile.remediation.quarantine import Holds
from trainready.reconcile.state import State

_NOT_NEEDED = ("False", "NotRequested")


def in_repair(node: Node) -> bool:
    """Whether the node takes a place in the repair budget."""
    return node.repair is not None or any(status == "True" for status, _ in node.repair_conditions.values())


def _answered(node: Node, request: RepairRequest) -> bool:
    return request.action is not RepairAction.REPLACE and node.boot_id != request.boot_id


def upheld(
    state: State, node: Node, request: RepairRequest | None, holds: Holds, *, leaving: bool = False
) -> RepairRequest | None:
    """The request, while its node has not rebooted and a check that can end it keeps the node tainted."""
    if request is None or _answered(node, request):
        return None

    def looks_after(check: str) -> bool:
        if check == state.check.name:
            return not leaving
        return check in state.checks and (check == request.check or state.checks[check] is not None)

    holders = [c for c, hold in holds.items() if hold.kind == "unhealthy" and hold.active and looks_after(c)]
    if not holders or not node.taint(state.operator.taints.unhealthy):
        return None
    return request if request.check in holders else request.replace(check=min(holders))


def labelled(node: Node, request: RepairRequest, labels: Mapping[str, str]) -> RepairRequest:
    """The request with the labels that ask for it. While it is paused, it keeps those that are used up."""
    given, before = (node.repair.labels, node.repair.replaced) if node.repair else ({}, {})
    if request.paused:
        labels = {key: value for key, value in given.items() if node.labels.get(key) != value}
    replaced = {}
    for key in labels:
        ours = key in given and (given[key] == labels[key] or node.labels.get(key) == given[key])
        if (value := before.get(key) if ours else node.labels.get(key)) is not None:
            replaced[key] = value
    return request.replace(labels=dict(labels), replaced=replaced)


def label_changes(node: Node, request: RepairRequest | None) -> dict[str, str | None]:
    """Each label is set once, since providers remove it when they act. It goes only if it is still ours."""
    given, before = (node.repair.labels, node.repair.replaced) if node.repair else ({}, {})
    wanted = request.labels if request else {}
    ended = (key for key, value in given.items() if key not in wanted and node.labels.get(key) == value)
    new = {key: value for key, value in wanted.items() if given.get(key) != value}
    return {key: before.get(key) for key in ended} | new


def condition_changes(
    node: Node, request: RepairRequest | None, *, last: bool = False
) -> dict[str, tuple[str, str] | None]:
    """The conditions that change. They are removed with the `last` check.

    A condition turns True only once the annotation is on the node, and False before that goes. So whenever
    the operator is killed, the budget counts every node that a repair system may be acting on.
    """
    recorded = request and node.repair and request.condition == node.repair.condition
    changes: dict[str, tuple[str, str] | None] = {}
    for kind in CONDITIONS:
        present = node.repair_conditions.get(kind)
        wanted = _NOT_NEEDED if present and not last else None
        if request and recorded and kind == request.condition:
            wanted = ("True", request.action.value)
        if wanted != present:
            changes[kind] = wanted
    return changes


def _events(node: Node, request: RepairRequest | None) -> Iterator[Event]:
    old = node.repair
    if request and (old is None or old.action is not request.action):
        text = f"{request.check} asks for {request.action}: {request.reason}: {request.message}"
        yield Event("RepairRequested", text, warning=True)
    elif old and request is None and _answered(node, old):
        yield Event("RepairDone", f"The node has rebooted, and {old.check} tests it again")
    elif old and request is None:
        yield Event("RepairWithdrawn", f"{old.check} no longer asks for {old.action}")


def with_request(change: NodePatch, request: RepairRequest | None, *, last: bool = False) -> NodePatch:
    """The patch, extended so that it leaves its node with this request."""
    node = change.node
    if not (request or node.repair or node.repair_conditions):
        return change
    return replace(
        change,
        repair=request,
        repair_conditions=condition_changes(node, request, last=last),
        labels={**change.labels, **label_changes(node, request)},
        events=(*change.events, *_events(node, request)),
    )
