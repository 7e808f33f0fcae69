"""Discovery through `step`, on the simulator's hardware."""

import json

from tests.reconcile.fake_cluster import FakeCluster, gpu
from trainready.api.status import Stage
from trainready.checks.pool import pools

LABEL = "topology.trainready.io/block"


def cluster(*faults, nodes=8, labels=False, profile=None, neighbors=True, **spec):
    """Blocks of four nodes. They are busy, so that only the host probe runs."""
    fake = FakeCluster(nodes, faults, per_block=4, profile=profile, minHealthy="50%", **spec)
    fake.fleet["neighbors"] = neighbors
    for name in fake.nodes if not labels else ():
        fake.label(name, LABEL, None)
    fake.set_busy(*fake.nodes)
    return fake


def blocks(fake):
    return [report.block for _, report in sorted(fake.reports.items())]


def findings(fake, node, reason):
    return [found for found in fake.reports[gpu(node)].findings if found.reason == reason]


def probed(fake):
    """The cables that the host probes of the next interval ask, by node."""
    asked = {}

    def note(check, task):
        if task.stage is Stage.HOST_PROBE:
            asked[task.nodes[0]] = json.loads(check.manifests[task.name]).get("cables")

    fake.observers.append(note)
    fake.until(lambda: len(asked) == len(fake.nodes)).wait(seconds=0)
    fake.observers.remove(note)
    return asked


def miscabled(node, rail=3):
    return {"kind": "miscabled", "node": gpu(node), "rail": rail}


def test_blocks_follow_from_the_cables_and_a_swapped_cable_is_reported():
    fake = cluster(miscabled(1)).wait(seconds=0)

    assert blocks(fake) == ["block-leaf-0-0"] * 4 + ["block-leaf-1-0"] * 4
    (pool,) = pools(fake.spec, fake.state())
    assert [pool.topology.block(name) for name in fake.nodes] == blocks(fake)
    assert not pool.topology.may_cross([gpu(0), gpu(1)])
    first, second = findings(fake, 1, "Miscabled")
    assert first.message == (
        "mlx5_5 on rail 3 is cabled to a leaf switch of rail 4; the other nodes of its block use leaf-0-3. "
        "The cable goes to port 2 of leaf-0-4."
    )
    assert (second.rail, second.switch, second.port, second.expected) == (4, "leaf-0-3", "2", "leaf-0-4")
    assert [name for name, report in fake.reports.items() if report.findings] == [gpu(1)]
    assert not fake.taints()
