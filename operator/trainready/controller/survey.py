"""Looking up what a run depends on beside nodes: APIs, networks, the template's references, DaemonSets."""

import re
from collections.abc import AsyncIterator

from trainready.api.spec import CheckSpec
from trainready.engine.state import Survey
from trainready.facts.host import Kubelet
from trainready.facts.resources import RESOURCE_NAME_ANNOTATION
from trainready.kube import ApiError, Client, Json, Kind, kinds
from trainready.kube.mirror import key_of
from trainready.rig.task import Rig
from trainready.rig.template import cut_down, default_template
from trainready.rules.template import references

NVIDIA_RUNTIME_CLASS = "nvidia"
MAX_DAEMON_SETS_NAMED = 5

_NEEDED_FOR_REPAIR = re.compile(r"nvidia|gpu|dcgm|mofed|doca|rdma|sriov|multus|dranet|(^|-)efa(-|$)")
_KINDS = {
    "ConfigMap": kinds.CONFIG_MAPS,
    "NetworkAttachmentDefinition": kinds.ATTACHMENTS,
    "ResourceClaim": kinds.CLAIMS,
    "ResourceClaimTemplate": kinds.CLAIM_TEMPLATES,
    "RuntimeClass": kinds.RUNTIME_CLASSES,
}


async def _optional(client: Client, kind: Kind) -> AsyncIterator[Json]:
    """Objects of a kind that the cluster need not have."""
    try:
        async for item in client.items(kind):
            yield item
    except ApiError as error:
        if error.status != 404:
            raise


def tolerates(tolerations: list[Json], key: str) -> bool:
    return any(
        t.get("operator") == "Exists"
        and t.get("key", "") in ("", key)
        and t.get("effect", "") in ("", "NoSchedule")
        for t in tolerations
    )


def blocks_repair(daemon_set: Json, rig: Rig) -> bool:
    tolerations = daemon_set["spec"]["template"]["spec"].get("tolerations") or []
    return bool(_NEEDED_FOR_REPAIR.search(daemon_set["metadata"]["name"])) and not all(
        tolerates(tolerations, key) for key in (rig.taints.unhealthy, rig.taints.impaired)
    )


def _kubelet(topology: Json) -> Kubelet:
    attributes = {attribute["name"]: attribute["value"] for attribute in topology.get("attributes") or ()}
    return Kubelet(
        topology_policy=attributes.get("topologyManagerPolicy"),
        topology_scope=attributes.get("topologyManagerScope"),
    )


async def take_survey(client: Client, rig: Rig, spec: CheckSpec, run: str | None) -> Survey:
    template = cut_down(spec.template or default_template({}, 0, {}), spec.nccl.env)
    missing = []
    for reference in references(template, rig.namespace):
        if await client.get(_KINDS[reference.kind], reference.name, reference.namespace) is None:
            missing.append(str(reference))
    runtime_class = spec.host_probe.runtime_class_name
    if runtime_class is None and await client.get(kinds.RUNTIME_CLASSES, NVIDIA_RUNTIME_CLASS):
        runtime_class = NVIDIA_RUNTIME_CLASS
    intolerant = [key_of(ds) async for ds in client.items(kinds.DAEMON_SETS) if blocks_repair(ds, rig)]
    return Survey(
        run=run,
        serves_mpi_jobs=await client.serves(kinds.MPI_JOBS),
        attachments={
            key_of(attachment): (attachment["metadata"].get("annotations") or {}).get(
                RESOURCE_NAME_ANNOTATION
            )
            async for attachment in _optional(client, kinds.ATTACHMENTS)
        },
        missing=tuple(missing),
        probe_runtime_class=runtime_class,
        intolerant_daemon_sets=tuple(sorted(intolerant)[:MAX_DAEMON_SETS_NAMED]),
        kubelets={
            topology["metadata"]["name"]: kubelet
            async for topology in _optional(client, kinds.TOPOLOGIES)
            if (kubelet := _kubelet(topology)).topology_policy
        },
    )
