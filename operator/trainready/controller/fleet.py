"""The nodes, and the GPU pods that other people run on them."""

from collections.abc import Callable

from trainready.api import names
from trainready.engine.node import Node, node_of
from trainready.facts.resources import is_gpu, requested
from trainready.kube import Client, Json, Mirror
from trainready.kube.kinds import NODES, PODS

Placement = tuple[str, str]
"""A node, and a pod on it as namespace/name."""


def _placement(pod: Json) -> Placement | None:
    """A pod that has been nominated for a node is about to take its GPUs."""
    spec = pod["spec"]
    node = spec.get("nodeName") or (pod.get("status") or {}).get("nominatedNodeName")
    containers = [*spec.get("containers", ()), *spec.get("initContainers", ())]
    if node and (
        spec.get("resourceClaims") or any(is_gpu(name) for c in containers for name in requested(c))
    ):
        return node, f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
    return None


class Fleet:
    def __init__(
        self, client: Client, changed: Callable[[Node], None], reassigned: Callable[[Node], None]
    ) -> None:
        """`changed` gets each state of a node that changed, and `reassigned` a node whose workloads did."""
        self._changed, self._reassigned = changed, reassigned
        self.workloads: dict[str, tuple[str, ...]] = {}
        self.nodes = Mirror(client, NODES, node_of, self._node_changed)
        self.pods = Mirror(
            client,
            PODS,
            _placement,
            self._pod_changed,
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
            labelSelector=f"!{names.CHECK_LABEL}",
        )

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        for node in filter(None, (old, new)):
            self._changed(node)

    def _pod_changed(self, old: Placement | None, new: Placement | None) -> None:
        for placement, present in ((old, False), (new, True)):
            if placement:
                name, pod = placement
                pods = set(self.workloads.pop(name, ())) - {pod} | ({pod} if present else set())
                if pods:
                    self.workloads[name] = tuple(sorted(pods))
                if node := self.nodes.items.get(name):
                    self._reassigned(node)
