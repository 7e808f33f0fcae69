"""Changes to nodes that a person asks for, whether or not the operator is running."""

from collections.abc import Callable
from datetime import UTC, datetime

from trainready.api import names
from trainready.api.units import timestamp
from trainready.engine.actions import Event, Mark
from trainready.engine.node import Node, node_of
from trainready.findings import one_line
from trainready.kube.client import ApiError, Client
from trainready.kube.kinds import CHECKS, LEASES, NODES
from trainready.kube.marking import apply_mark, post_node_event

ATTEMPTS = 8


async def _read(client: Client, name: str) -> Node:
    return node_of(await client.request("GET", NODES.path(name)))


def _retrying(error: ApiError, attempt: int) -> None:
    if error.status != 409 or attempt == ATTEMPTS - 1:
        raise error


async def release(client: Client, name: str, keys: names.TaintKeys, reason: str) -> list[str]:
    """Remove our taints, and return their keys. `held-by` stays: it tells the operator it is overruled."""
    for attempt in range(ATTEMPTS):
        node = await _read(client, name)
        ours = [taint for taint in node.taints if taint["key"] in keys.all]
        if not ours:
            break
        note = f"{timestamp(datetime.now(UTC))} {one_line(reason)}"
        patch = {
            "metadata": {
                "resourceVersion": node.resource_version,
                "annotations": {names.RELEASED_ANNOTATION: note},
            },
            "spec": {"taints": [taint for taint in node.taints if taint not in ours] or None},
        }
        try:
            await client.patch(NODES, name, patch)
        except ApiError as error:
            _retrying(error, attempt)
        else:
            await post_node_event(client, name, Event("ReleasedByHand", reason))
            return [taint["key"] for taint in ours]
    return []


def _unmarked(node: Node, keys: names.TaintKeys) -> Mark | None:
    taints = tuple(taint for taint in node.taints if taint["key"] not in keys.all)
    labels = dict.fromkeys(key for key in node.labels if key.startswith(names.PASSED_LABEL_PREFIX))
    marked = taints != node.taints or labels or node.held_by or node.impaired_by or node.condition
    return Mark(node, taints, (), (), labels, None) if marked else None


async def unmark(
    client: Client, keys: names.TaintKeys, done: Callable[[str], None], *, dry_run: bool
) -> None:
    """Remove every mark from every node, and the finalizer that would keep a check from being deleted."""
    marks = [found async for body in client.items(NODES) if (found := _unmarked(node_of(body), keys))]
    for first in marks:
        mark: Mark | None = first
        for attempt in range(ATTEMPTS):
            try:
                if mark and not dry_run:
                    await apply_mark(client, mark)
                break
            except ApiError as error:
                if error.status == 404:
                    break
                _retrying(error, attempt)
                mark = _unmarked(await _read(client, first.node.name), keys)
        done(f"node/{first.node.name}")
    if await client.serves(CHECKS):
        async for check in client.items(CHECKS):
            name, finalizers = check["metadata"]["name"], check["metadata"].get("finalizers", [])
            if names.FINALIZER in finalizers:
                kept = [finalizer for finalizer in finalizers if finalizer != names.FINALIZER]
                version = check["metadata"]["resourceVersion"]
                if not dry_run:
                    await client.patch(
                        CHECKS, name, {"metadata": {"resourceVersion": version, "finalizers": kept}}
                    )
                done(f"traininghealthcheck/{name}")


async def leader(client: Client, namespace: str) -> str | None:
    """The operator that holds the Lease, going by this machine's clock."""
    lease = await client.get(LEASES, names.LEASE, namespace)
    spec = lease["spec"] if lease else {}
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return None
    age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
    return str(spec["holderIdentity"]) if age.total_seconds() < spec.get("leaseDurationSeconds", 0) else None
