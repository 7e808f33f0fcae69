"""Fake clusters without block labels."""

import json

from tests.reconcile.fake_cluster import FakeCluster, gpu
from trainready.api.status import Stage

LABEL = "topology.trainready.io/block"


def cluster(*faults, nodes=6, per_block=3, labels=False, profile=None, fleet=None, **spec):
    """Its nodes are busy, so that only the host probe runs."""
    fake = FakeCluster(nodes, faults, per_block, profile, minHealthy="50%", **spec)
    fake.fleet |= fleet or {}
    for name in () if labels else fake.nodes:
        fake.label(name, LABEL, None)
    fake.set_busy(*fake.nodes)
    return fake


def blocks(fake):
    return [report.block for _, report in sorted(fake.reports.items())]


def findings(fake, node, reason):
    return [found for found in fake.reports[gpu(node)].findings if found.reason == reason]


def probed(fake):
    """Waits for every node's next host probe, and gives the cables that each asked."""
    asked = {}

    def note(check, task):
        if task.stage is Stage.HOST_PROBE:
            asked.setdefault(task.nodes[0], json.loads(check.manifests[task.name]).get("cables"))

    fake.observers.append(note)
    fake.until(lambda: len(asked) == len(fake.nodes)).wait(seconds=0)
    fake.observers.remove(note)
    return asked
