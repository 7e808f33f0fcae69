"""A fleet without block labels, whose ports name their switches."""

import pytest

from e2e.sim_cluster import fault, gpu

pytestmark = pytest.mark.exhaustive


def test_the_cables_give_the_blocks_and_name_a_dead_leaf_and_a_swapped_cable(sim):
    faults = [fault("miscabled", 1, rail=3)]
    sim.set_fleet(nodes=6, nodesPerBlock=3, blockLabels=False, faults=faults)

    sim.run(remediation={"maxTainted": "100%"})

    blocks = [report["block"] for _, report in sorted(sim.reports().items())]
    assert blocks == ["block-leaf-0-0"] * 3 + ["block-leaf-1-0"] * 3
    assert set(sim.verdicts().values()) == {"Healthy"}
    assert "port 2 of leaf-0-4" in sim.cli("status").stdout
    explained = " ".join(sim.cli("explain", gpu(1)).stdout.split())
    assert "block-leaf-0-0, from cables" in explained and "3 mlx5_5 leaf-0-4 2" in explained

    sim.change_fleet(faults=[*faults, {"kind": "rail-down", "block": 1, "rail": 6}])
    sim.run_again()

    found = [(one["reason"], one.get("switch")) for one in sim.status()["findings"]]
    assert found == [("RailDown", "leaf-1-6"), ("Miscabled", "leaf-0-4")]
    assert sorted(sim.taints("trainready.io/impaired")) == [gpu(3), gpu(4), gpu(5)] and not sim.taints()
    assert sim.cli("release", "--block", "block-leaf-1-0").stdout.count("Removed") == 3
