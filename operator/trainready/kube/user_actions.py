"""Removing taints and labels at a person's request, whether or not the operator is running."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from trainready.api import names
from trainready.api.repair import REPAIR_ANNOTATION
from trainready.api.units import timestamp
from trainready.facts.node import Node, node_of
from trainready.findings import one_line
from trainready.kube.client import Client, ignoring
from trainready.kube.events import post_node_event
from trainready.kube.kinds import CHECKS, NODES
from trainready.kube.node_patch import apply_node_patch
from trainready.reconcile.actions import Event, NodePatch
from trainready.reconcile.remediation.quarantine import our_taint_keys
from trainready.reconcile.remediation.repair_marks import (
    condition_changes,
    in_repair,
    label_changes,
    with_request,
)
from trainready.reconcile.remediation.startup_taint import NEVER_VERIFIED_LABEL, restored

T = TypeVar("T")

ATTEMPTS = 8


async def _read(client: Client, name: str) -> Node:
    return node_of(await client.request("GET", NODES.path(name)))


async def _despite_conflicts(client: Client, node: Node, write: Callable[[Node], Awaitable[T]]) -> T:
    """Call `write`, with the node read again each time that someone else changed it first."""
    for _ in range(ATTEMPTS - 1):
        with ignoring(409):
            return await write(node)
        node = await _read(client, node.name)
    return await write(node)


async def release(client: Client, name: str, keys: names.TaintKeys, reason: str, *, named: bool) -> list[str]:
    """Remove the taints that checks set, and return their keys. `held-by` stays, as the sign of an overrule.

    A node that was `named`, and not taken with its block, loses the unverified taint too. Any other gets it
    back, if the taint that goes had taken its place. A request for repair ends with the taint.
    """

    async def untaint(node: Node) -> list[str]:
        now = datetime.now(UTC)
        held = our_taint_keys(node, keys, now)
        gate = keys.unverified if named else None
        ours = [
            t for t in node.taints if t["key"] == gate or (t["key"] in held and t["effect"] == "NoSchedule")
        ]
        if ours:
            note, labels = f"{timestamp(now)} {one_line(reason)}", label_changes(node, None)
            annotations = {names.RELEASED_ANNOTATION: note, REPAIR_ANNOTATION: None}
            metadata = {
                "resourceVersion": node.resource_version,
                "annotations": annotations,
                "labels": labels,
            }
            others = [taint for taint in node.taints if taint not in ours]
            if NEVER_VERIFIED_LABEL in node.labels:
                labels[NEVER_VERIFIED_LABEL] = None
                others = others if named else restored(others, keys)
            await client.patch(NODES, name, {"metadata": metadata, "spec": {"taints": others or None}})
            await post_node_event(client, name, Event("ReleasedByHand", reason))
        return [taint["key"] for taint in ours]

    async def call_off(node: Node) -> None:
        unchanged = NodePatch(node, node.taints, node.holds, {}, node.condition)
        if node.repair is None and (conditions := condition_changes(node, None)):
            await apply_node_patch(client, replace(unchanged, repair_conditions=conditions))

    node = await _read(client, name)
    removed = await _despite_conflicts(client, node, untaint)
    if removed and in_repair(node):
        with ignoring(403):  # Someone who may not write a node's status leaves that to the operator.
            await _despite_conflicts(client, await _read(client, name), call_off)
    return removed


def _unmarked(node: Node, keys: names.TaintKeys) -> NodePatch | None:
    taints = tuple(taint for taint in node.taints if taint["key"] not in keys.all)
    ours = (names.PASSED_LABEL_PREFIX, NEVER_VERIFIED_LABEL)
    labels = dict.fromkeys(key for key in node.labels if key.startswith(ours))
    marked = taints != node.taints or labels or node.held_by or node.impaired_by or node.condition
    if not (marked or node.holds or node.repair or node.repair_conditions):
        return None
    return replace(with_request(NodePatch(node, taints, (), labels, None), None, last=True), events=())


async def unmark(
    client: Client, keys: names.TaintKeys, done: Callable[[str], None], *, dry_run: bool
) -> None:
    """Remove all that trainready put on nodes, and the finalizer that keeps a check from being deleted."""

    async def clear(node: Node) -> None:
        if not dry_run and (patch := _unmarked(node, keys)):
            await apply_node_patch(client, patch)

    for node in [node async for body in client.items(NODES) if _unmarked(node := node_of(body), keys)]:
        with ignoring(404):
            await _despite_conflicts(client, node, clear)
        done(f"node/{node.name}")
    if await client.serves(CHECKS):
        async for check in client.items(CHECKS):
            name, finalizers = check["metadata"]["name"], check["metadata"].get("finalizers", [])
            if names.FINALIZER in finalizers:
                kept = [finalizer for finalizer in finalizers if finalizer != names.FINALIZER]
                metadata = {"resourceVersion": check["metadata"]["resourceVersion"], "finalizers": kept}
                if not dry_run:
                    await client.patch(CHECKS, name, {"metadata": metadata})
                done(f"traininghealthcheck/{name}")
