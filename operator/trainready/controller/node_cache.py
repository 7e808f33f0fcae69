"""The nodes, and what other people's pods are doing on them: using GPUs, or being drained."""

from datetime import UTC, datetime
from typing import NamedTuple

from trainready.api import names
from trainready.controller.claims import claims_of, may_take_gpus
from trainready.controller.concurrency import Signal
from trainready.controller.tenants import tenant_of, together
from trainready.facts.node import Node, node_of
from trainready.facts.pod.resources import is_gpu
from trainready.facts.workload.members import Member, member_of
from trainready.kube import Client, Informer, Json
from trainready.kube.informer import key_of
from trainready.kube.kinds import CLAIMS, NODES, PODS
from trainready.reconcile.jobs import FAILURE_KEPT, JobLedger
from trainready.reconcile.pod_shape import devices_of
from trainready.reconcile.queues.pod_groups import PendingPod, pending_pod
from trainready.reconcile.turn_view import Tenant

_STATIC_POD_ANNOTATION = "kubernetes.io/config.mirror"
# A claim counts as this many GPUs, since only its driver knows how much of a node it takes.
_ALL_GPUS = 1 << 20
HEALTH_CHECK_LABEL = f"{names.GROUP}/other-health-check"
# CoreWeave's burn-in of idle nodes has this class. A low priority shows nothing: jobs can have one.
_HEALTH_CHECK_PRIORITY_CLASSES = ("cw-hpc-verification",)


class _PlacedPod(NamedTuple):
    """A pod on a node. Only those are kept that may use GPUs, are leaving, or show how a job ended."""

    node: str
    pod: str
    """The pod, as namespace/name."""
    gpus: int
    """The GPUs that it asks for itself, or _ALL_GPUS while it has a claim whose name is not known."""
    claims: tuple[str, ...]
    """The ResourceClaims that decide whether it uses GPUs after all."""
    leaving: bool
    is_test: bool
    """Whether it is another tool's health check."""
    member: Member | None = None
    tenant: Tenant | None = None


class _WaitingPod(NamedTuple):
    """A pod that waits for a gang scheduler."""

    pod: str
    state: PendingPod


def _is_test(pod: Json) -> bool:
    labelled = (pod["metadata"].get("labels") or {}).get(HEALTH_CHECK_LABEL) == "true"
    return labelled or pod["spec"].get("priorityClassName") in _HEALTH_CHECK_PRIORITY_CLASSES


def _leaving(pod: Json) -> bool:
    """Whether a pod that a drain would evict is being evicted or is terminating."""
    metadata, conditions = pod["metadata"], (pod.get("status") or {}).get("conditions") or ()
    ending = metadata.get("deletionTimestamp") or any(
        c["type"] == "DisruptionTarget" and c["status"] == "True" for c in conditions
    )
    return (
        bool(ending and pod["spec"].get("nodeName"))
        and _STATIC_POD_ANNOTATION not in (metadata.get("annotations") or {})
        and all(owner["kind"] != "DaemonSet" for owner in metadata.get("ownerReferences") or ())
    )


def _kept(pod: Json) -> _PlacedPod | _WaitingPod | None:
    """What is kept of a pod. One that is nominated for a node counts as placed there."""
    spec, failed = pod["spec"], (pod.get("status") or {}).get("phase") == "Failed"
    node = spec.get("nodeName") or (pod.get("status") or {}).get("nominatedNodeName")
    if not node:
        pending = None if failed or _is_test(pod) else pending_pod(pod)
        return _WaitingPod(key_of(pod), pending) if pending else None
    member = None if _is_test(pod) else member_of(pod)
    if member and not (member.has_gpus or member.exit or member.taken):
        member = None
    if failed:
        recent = member and member.ended and datetime.now(UTC) - member.ended < FAILURE_KEPT
        return _PlacedPod(node, key_of(pod), 0, (), False, False, member) if recent else None
    claims, leaving = claims_of(pod), _leaving(pod)
    gpus = _ALL_GPUS if claims is None else sum(n for name, n in devices_of(spec).items() if is_gpu(name))
    if gpus or claims or leaving or member:
        deciding = () if gpus else claims or ()
        return _PlacedPod(node, key_of(pod), gpus, deciding, leaving, _is_test(pod), member, tenant_of(pod))
    return None


def _without_gpus(claim: Json) -> str | None:
    return None if may_take_gpus(claim) else key_of(claim)


class NodeCache:
    def __init__(self, client: Client) -> None:
        self.changed: Signal[[Node]] = Signal()
        """Gets both the old and the new state of a node that changed."""
        self.reassigned: Signal[[Node]] = Signal()
        """Gets a node whose workloads changed, or that began or ceased to be draining."""
        self.demand_changed: Signal[[]] = Signal()
        """Is called when a node has changed, or who holds or waits for GPUs may have."""
        self.job_crashed: Signal[[]] = Signal()
        """Is called when the ledger may have a new failure."""
        self.ledger = JobLedger()
        self._by_node: dict[str, tuple[_PlacedPod, ...]] = {}
        self._by_claim: dict[str, tuple[_PlacedPod, ...]] = {}
        self.workloads: dict[str, tuple[str, ...]] = {}
        """The GPU pods of each node that has any, as namespace/name."""
        self.jobs_on: dict[str, tuple[str, ...]] = {}
        """The jobs of those pods."""
        self.tenants: dict[str, Tenant] = {}
        """Those pods as one tenant, where a reservation can wait for them."""
        self.other_tests: dict[str, str] = {}
        """For each node whose GPUs only another tool's health check holds, that pod."""
        self.gpus_used: dict[str, int] = {}
        """The GPUs that workloads and those health checks hold, for each node that has either."""
        self.pending: dict[str, PendingPod] = {}
        """The pods that wait for a gang scheduler."""
        self.draining: set[str] = set()
        """The nodes where a pod that a drain would evict is being evicted or is terminating."""
        self.nodes = Informer(client, NODES, node_of, self._node_changed)
        self.pods = Informer(
            client,
            PODS,
            _kept,
            self._pod_changed,
            fieldSelector="status.phase!=Succeeded",
            labelSelector=f"!{names.CHECK_LABEL}",
        )
        self.other_claims = Informer(client, CLAIMS, _without_gpus, self._claim_changed, optional=True)
        """The claims known to take no GPU. Any other counts as a GPU, since training comes first."""

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        for node in filter(None, (old, new)):
            self.changed(node)
        self.demand_changed()

    def _pod_changed(
        self, old: _PlacedPod | _WaitingPod | None, new: _PlacedPod | _WaitingPod | None
    ) -> None:
        for kept, present in ((old, False), (new, True)):
            if isinstance(kept, _PlacedPod):
                for index, key in ((self._by_node, kept.node), *((self._by_claim, c) for c in kept.claims)):
                    others = tuple(one for one in index.pop(key, ()) if one.pod != kept.pod)
                    if placements := (*others, kept) if present else others:
                        index[key] = placements
            elif kept and present:
                self.pending[kept.pod] = kept.state
            elif kept:
                del self.pending[kept.pod]
        before, after = (kept.member if isinstance(kept, _PlacedPod) else None for kept in (old, new))
        if self.ledger.observe(before, after, datetime.now(UTC)):
            self.job_crashed()
        for name in {kept.node for kept in (old, new) if isinstance(kept, _PlacedPod)}:
            self._recount(name)
        self.demand_changed()

    def _claim_changed(self, old: str | None, new: str | None) -> None:
        for name in {placement.node for placement in self._by_claim.get(old or new or "", ())}:
            self._recount(name)
            self.demand_changed()

    def _holds_gpus(self, placement: _PlacedPod) -> bool:
        return placement.gpus > 0 or any(claim not in self.other_claims.items for claim in placement.claims)

    def _recount(self, name: str) -> None:
        placements = self._by_node.get(name, ())
        holders = [one for one in placements if self._holds_gpus(one)]
        workloads = tuple(sorted(one.pod for one in holders if not one.is_test))
        test = None if workloads else min((one.pod for one in holders), default=None)
        draining = any(one.leaving for one in placements)
        before = self.workloads.pop(name, ()), self.other_tests.pop(name, None), name in self.draining
        self.gpus_used.pop(name, None)
        if holders:
            self.gpus_used[name] = sum(one.gpus or _ALL_GPUS for one in holders)
        if test:
            self.other_tests[name] = test
        self.tenants.pop(name, None)
        if workloads and (tenant := together([one.tenant for one in holders])):
            self.tenants[name] = tenant
        self.jobs_on.pop(name, None)
        if workloads:
            self.workloads[name] = workloads
            self.jobs_on[name] = tuple(sorted({one.member.job for one in holders if one.member}))
        if draining:
            self.draining.add(name)
        else:
            self.draining.discard(name)
        if (workloads, test, draining) != before and (node := self.nodes.items.get(name)):
            self.reassigned(node)
