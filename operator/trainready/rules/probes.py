"""The probes' saved output, judged as the operator judges its own probes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from posixpath import dirname
from typing import NamedTuple

from trainready.api.spec import Thresholds
from trainready.facts.files import Document, FileEvidence, Probe
from trainready.facts.host import HostFacts
from trainready.facts.pod.probe import PodFacts
from trainready.facts.workload.jobs import Manifest
from trainready.rules.baseline import Baseline, learn
from trainready.rules.cited import Citation, Cited, cited, unmeasured
from trainready.rules.host import assess_host
from trainready.rules.network.cabling import with_cabling
from trainready.rules.network.ports import thresholds_of
from trainready.rules.network.switches import LEAST_NODES, lift_to_switches
from trainready.rules.pod.devices import assess_pod


class _Node(NamedTuple):
    """A node's last host probe, and the one before it from the same boot."""

    where: Citation
    name: str | None
    host: HostFacts
    earlier: HostFacts | None


def judge_probes(documents: Sequence[Document[list[Probe]]], files: FileEvidence) -> Iterator[Cited]:
    probes = [
        (Citation(d.path, line, "the probe's output"), d.node, p) for d in documents for line, p in d.value
    ]
    hosts = [(where, name, facts) for where, name, facts in probes if isinstance(facts, HostFacts)]
    nodes: dict[str, _Node] = {}
    for where, name, host in sorted(hosts, key=lambda probe: probe[2].uptime_seconds or 0):
        boot = host.boot_id or str(where)
        earlier = nodes[boot].host if boot in nodes else None
        # A port is asked once a boot, so a later probe seldom names its switch.
        host = host.replace(cables=host.cables or (earlier and earlier.cables))
        nodes[boot] = _Node(where, name, host, earlier)
    by_model: dict[str | None, dict[str, _Node]] = defaultdict(dict)
    for boot, node in nodes.items():
        by_model[learn([node.host]).gpu_model][boot] = node
    baselines: dict[str, Baseline] = {}
    for like in by_model.values():
        baseline = learn(node.host for node in like.values())
        baselines |= dict.fromkeys(like, baseline)
        yield from _judge_hosts(like, baseline, thresholds_of(files.hints))
    templates = [role.template for d in files.of(Manifest) for job in d.value.jobs for role in job.roles]
    for where, _, pod in probes:
        if isinstance(pod, PodFacts) and templates and (own := _node_of(where.path, nodes)):
            assessment = assess_pod(pod, nodes[own].host, baselines[own], templates[-1])
            yield from (cited(found, where) for found in assessment.findings)
        elif isinstance(pod, PodFacts):
            message = "A pod's probe is judged beside its node's probe and its manifest."
            yield unmeasured(message, "Run `trainready probe` on its node, and pass all three.", where)


def _judge_hosts(like: Mapping[str, _Node], baseline: Baseline, thresholds: Thresholds) -> Iterator[Cited]:
    assessed = {boot: assess_host(one.host, one.earlier, baseline, thresholds) for boot, one in like.items()}
    if len(like) >= LEAST_NODES:
        assessed = lift_to_switches(assessed, {}, rails=len(baseline.slots or ()))
    assessed = with_cabling({boot: one.host for boot, one in like.items()}, baseline, assessed)
    for boot, (where, name, host, _) in like.items():
        yield from (cited(found.replace(node=name), where) for found in assessed[boot].findings)
        if not host.gpus and not host.nics:
            fix = "Run `trainready probe` on a GPU node."
            yield unmeasured("The probe found no GPU and no RDMA NIC.", fix, where)


def _node_of(path: str, nodes: Mapping[str, _Node]) -> str | None:
    """The node of a pod's probe, which names none: the only one in its file, in its folder or at all."""
    for place in (str, dirname, bool):
        if len(near := [boot for boot, node in nodes.items() if place(node.where.path) == place(path)]) == 1:
            return near[0]
    return None
