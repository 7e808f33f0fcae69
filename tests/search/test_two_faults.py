"""Findings on a busy fleet, where a slow NIC and a slow leaf switch are seen a few nodes at a time."""

import pytest

from tests.reconcile.fake_cluster import gpu
from tests.search.cluster import WorldCluster
from tests.search.world import Fault, World

NIC, LEAF = {gpu(0): Fault(0.5, (5,))}, {"block-1": Fault(0.5, (1,))}


def fleet(**faults):
    return WorldCluster(World.of(12, 4, dip_chance=0, neighbors=True, **faults))


def run_on(cluster, *idle):
    cluster.set_busy(*cluster.nodes.keys() - set(map(gpu, idle)))
    return cluster.run()


@pytest.mark.parametrize("idle", [(0, 4, 5, 6), pytest.param((0, 4), marks=pytest.mark.exhaustive)])
def test_no_part_is_named_for_a_rail_that_a_partner_may_have_slowed(idle):
    failures = run_on(fleet(bad_nodes=NIC, bad_switches=LEAF), *idle).failures

    assert gpu(0) in failures
    for name, findings in failures.items():
        for found in findings:
            assert found.rail in (None, 5 if name == gpu(0) else 1), found.message
            assert found.rail or not (found.device or found.port or "Rail" in found.message)
