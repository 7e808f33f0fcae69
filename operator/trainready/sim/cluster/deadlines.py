"""The part of a kubelet that ends a pod at its activeDeadlineSeconds."""

import asyncio
import time
from typing import NoReturn

from trainready.kube import Client, Json
from trainready.kube.client import STRATEGIC, ignoring
from trainready.kube.informer import key_of
from trainready.kube.kinds import PODS
from trainready.sim.cluster.calls import each, with_retries
from trainready.sim.cluster.kubelet import Kubelets, ended
from trainready.sim.cluster.pod_status import terminated
from trainready.sim.hardware.world import World
from trainready.sim.nccl.launcher import KILLED

POLL_SECONDS = 0.25
_EXCEEDED = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}


async def end_pod(client: Client, pod: Json, code: int, why: Json | None = None) -> None:
    """Report that the pod's container has exited, unless the pod has gone."""
    metadata = pod["metadata"]
    status = terminated(pod, pod["status"].get("startTime"), code, None) | (why or {})
    patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
    with ignoring(404, 409, 422):
        await with_retries(
            lambda: client.patch(PODS, metadata["name"], patch, metadata["namespace"], "status", STRATEGIC)
        )


class Deadlines:
    def __init__(self, client: Client, world: World, kubelets: Kubelets) -> None:
        self._client, self._world, self._pods = client, world, kubelets.pods
        self._started: dict[tuple[str, str], float] = {}
        """When each pod that has a deadline reached its kubelet, by its key and UID."""
        kubelets.listeners.append(self._changed)

    def _changed(self, pod: Json) -> None:
        if pod["spec"].get("nodeName") and pod["spec"].get("activeDeadlineSeconds"):
            self._started.setdefault((key_of(pod), pod["metadata"]["uid"]), time.monotonic())

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            overdue = []
            for (key, uid), started in list(self._started.items()):
                pod = self._pods.items.get(key)
                if pod is None or pod["metadata"]["uid"] != uid or ended(pod):
                    del self._started[key, uid]
                elif time.monotonic() >= started + pod["spec"]["activeDeadlineSeconds"]:
                    host = self._world.hosts.get(pod["spec"]["nodeName"])
                    overdue += [pod] if host and host.ready else []
            await each(overdue, lambda pod: end_pod(self._client, pod, KILLED, _EXCEEDED))
