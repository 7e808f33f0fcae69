"""Writing a node's taints, labels, annotations and conditions."""

from collections.abc import Iterator
from datetime import UTC, datetime

from trainready.api import names
from trainready.api.holds import holds_annotation
from trainready.api.repair import REPAIR_ANNOTATION, request_annotation
from trainready.api.units import timestamp
from trainready.kube.client import STRATEGIC, Client, Json
from trainready.kube.events import post_node_event
from trainready.kube.kinds import NODES
from trainready.reconcile.actions import NodePatch


def _condition(kind: str, old: tuple[str, str] | None, new: tuple[str, str] | None, message: str) -> Json:
    """Repair systems count from the transition time, so only a change of status moves it."""
    if new is None:
        return {"type": kind, "$patch": "delete"}
    now, (status, reason) = timestamp(datetime.now(UTC)), new
    condition = {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now,
    }
    return condition if old and old[0] == status else condition | {"lastTransitionTime": now}


def _conditions(change: NodePatch) -> Iterator[Json]:
    node, request = change.node, change.repair
    if change.condition != node.condition:
        yield _condition(names.NODE_CONDITION, node.condition, change.condition, change.message)
    for kind, new in change.repair_conditions.items():
        asks = request and new and new[0] == "True"
        message = f"{request.reason}: {request.message}" if request and asks else "No check asks for this"
        yield _condition(kind, node.repair_conditions.get(kind), new, message)


async def apply_node_patch(client: Client, change: NodePatch) -> Json | None:
    """Write the change, and return the node as it is then. Raises a 409 if anyone else wrote first.

    `spec.taints` can only be replaced whole, so the resourceVersion is what protects other people's taints.
    The conditions go first: the annotation and label are how a later attempt finds the node again.
    """
    node, body = change.node, None
    version = node.resource_version
    if conditions := list(_conditions(change)):
        patch: Json = {"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}}
        body = await client.patch(NODES, node.name, patch, subresource="status", content_type=STRATEGIC)
        version = body["metadata"]["resourceVersion"]
    if change.changes_metadata:
        annotations = {
            names.HELD_BY_ANNOTATION: ",".join(change.held_by) or None,
            names.IMPAIRED_BY_ANNOTATION: ",".join(change.impaired_by) or None,
            names.HELD_FOR_ANNOTATION: holds_annotation(change.holds),
            REPAIR_ANNOTATION: request_annotation(change.repair),
        }
        if not change.held_by or any(not node.has_taint(taint["key"]) for taint in change.taints):
            annotations[names.RELEASED_ANNOTATION] = None
        patch = {
            "metadata": {
                "resourceVersion": version,
                "annotations": annotations,
                "labels": dict(change.labels),
            }
        }
        if change.taints != node.taints:
            patch["spec"] = {"taints": list(change.taints) or None}
        body = await client.patch(NODES, node.name, patch)
    for event in change.events:
        await post_node_event(client, node.name, event)
    return body
