"""Blocks, switches and uplinks as the search reports them, through `step`."""

from tests.search.cluster import WorldCluster
from tests.search.world import Fault, World


def test_oversubscription_ends_once_rings_between_two_blocks_are_fast_again():
    world = World.of(12, 4, dip_chance=0, uplink_share=0.5)
    cluster = WorldCluster(world)
    cluster.run()
    assert [found.reason for found in cluster.status.findings] == ["UplinkSlow"]

    world.uplink_share = 1
    for idle in (world.names[:8], world.names[4:]):
        cluster.set_busy(*set(world.names).difference(idle))
        cluster.run(idle)
    assert not cluster.status.findings


def test_the_slow_leaf_of_a_fleet_of_one_block_is_named():
    world = World.of(
        4, labels=False, neighbors=True, dip_chance=0, bad_switches={"block-0": Fault(0.5, (3,))}
    )
    cluster = WorldCluster(world)
    assert not cluster.run().tainted
    found = [(found.reason, found.switch) for found in cluster.status.findings]
    assert found == [("SharedFault", None), ("BusBandwidthLow", "leaf-0-3")]
