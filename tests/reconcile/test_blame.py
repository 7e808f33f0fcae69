"""What the search's conclusion does to nodes."""

import re

import pytest

from tests.reconcile.fake_cluster import KEYS, FakeCluster, gpu, slow_nic


@pytest.mark.parametrize("nodes", [3, 4, 5])
def test_a_partial_run_whose_partners_all_fail_does_not_taint_its_one_subject(nodes):
    cluster = FakeCluster(nodes, minHealthy=1).wait(seconds=0)
    tainted = set()
    cluster.watchers.append(lambda _: tainted.update(cluster.taints()))
    cluster.set_faults({"kind": "nic-slow", "node": "*", "rail": 5, "factor": 0.5})

    cluster.run_again(gpu(0))

    assert cluster.verdicts[gpu(0)] == "Impaired" and not tainted


@pytest.mark.parametrize("idle", [1, 2, 8])
@pytest.mark.parametrize(("jobs", "taints"), [(1, {}), (2, {gpu(2): "NodeBandwidthLow"})])
def test_two_dips_inside_a_node_taint_it_only_if_a_second_job_has_them(idle, jobs, taints):
    cluster, ever, dipped = FakeCluster(10, minHealthy=1), {}, []
    cluster.set_busy(*cluster.nodes.keys() - set(map(gpu, range(2, 2 + idle))))

    def dip(_, log):
        """Two slow tries come before the good one."""
        good = "".join(re.findall(rf"\[alone/{gpu(2)} 1\] .*\n", log))
        if not good or len(dipped) == jobs:
            return log
        dipped.append(log)
        slow = good.replace("470.00", "235.00")
        return log.replace(good, slow + slow.replace(" 1] ", " 2] ") + good.replace(" 1] ", " 3] "))

    cluster.garble = dip
    cluster.watchers.append(lambda _: ever.update(cluster.taints()))

    cluster.wait(seconds=0)

    assert len(dipped) == jobs and ever == taints
    assert cluster.verdicts[gpu(2)] == ("Unhealthy" if taints else "Healthy")


def test_a_slow_node_alone_in_its_block_is_tainted_with_both_causes_named():
    cluster = FakeCluster(9, [{"kind": "nic-slow", "node": gpu(8), "rail": 5, "factor": 0.5}], per_block=4)
    cluster.wait(seconds=0)

    (found,) = (found for found in cluster.reports[gpu(8)].findings if found.fails)
    assert (found.reason, found.block, found.rail) == ("RailSlow", "block-2", 5)
    assert "its own NIC or the switch" in found.message
    assert cluster.verdicts[gpu(8)] == "Impaired" and not cluster.taints()
    assert cluster.taints(KEYS.impaired) == {gpu(8): "RailSlow"}

    cluster.set_faults()
    cluster.run_again(gpu(8))
    assert cluster.verdicts[gpu(8)] == "Healthy" and not cluster.taints(KEYS.impaired)


def test_a_closed_gate_names_a_node_that_the_budget_left_out():
    faults = [{"kind": "link-down", "node": gpu(1), "rail": 2}, {"kind": "gdr-off", "node": gpu(4)}]
    cluster = FakeCluster(6, faults, minHealthy=1, remediation={"maxTainted": 1}).wait(seconds=0)

    (ready,) = (condition for condition in cluster.status.conditions if condition.type == "Ready")
    assert list(cluster.taints()) == [gpu(1)]
    assert ready.reason == "TaintBudgetExceeded" and f"GDROff on {gpu(4)}" in ready.message


@pytest.mark.exhaustive
@pytest.mark.parametrize("slow", range(1, 6))
def test_a_slow_node_is_not_called_crashed_because_its_partner_hangs(slow):
    faults = [{"kind": "nccl-hang", "node": gpu(0)}, slow_nic(slow)]
    cluster = FakeCluster(6, faults, profile="h100-ib", remediation={"maxTainted": "100%"}).wait(seconds=0)
    assert cluster.taints() == {gpu(0): "NCCLFailed", gpu(slow): "BusBandwidthLow"}
