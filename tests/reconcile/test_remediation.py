"""Budgets, overrides, other people's marks, and what happens when nodes or checks go."""

from dataclasses import replace

import pytest

from tests.reconcile.fake_cluster import KEYS, PASSED, FakeCluster, gpu, settled, slow_link, slow_nic
from trainready.api.holds import Hold
from trainready.api.status import Stage
from trainready.findings import Reason
from trainready.reconcile.remediation.quarantine import handed_over

FOREIGN = {"key": "example.com/maintenance", "effect": "NoSchedule"}


@pytest.mark.parametrize("how", ["Observe", "opt-out"])
def test_a_node_left_in_service_is_not_touched_and_only_counts_against_min_healthy(how):
    cluster = FakeCluster(
        4, [slow_link(1)], minHealthy=3, remediation={"mode": "Observe" if how == "Observe" else "Taint"}
    )
    if how == "opt-out":
        cluster.label(gpu(1), "trainready.io/opt-out", "true")
    before = dict(cluster.nodes)

    cluster.wait(minutes=10)

    assert cluster.verdicts[gpu(1)] == "Unhealthy" and cluster.ready == PASSED
    assert cluster.nodes[gpu(1)] == before[gpu(1)] and (cluster.nodes == before) == (how == "Observe")


def test_a_person_who_removes_the_taint_has_overruled_us_until_a_new_failure():
    cluster = settled(4, [slow_link(1)])
    cluster.untaint(gpu(1))

    assert cluster.wait(days=1).taints() == {} and cluster.ready == PASSED
    assert cluster.nodes[gpu(1)].held_by == ("check",) and cluster.verdicts[gpu(1)] == "Unhealthy"
    cluster.set_faults(slow_link(1), slow_link(1, rail=6))
    assert cluster.wait(hours=1).taints() == {gpu(1): "LinkSpeedLow"}


def test_a_requested_run_that_measures_the_failure_again_ends_an_override():
    cluster = settled(4, [slow_link(1)])
    cluster.untaint(gpu(1))
    assert cluster.wait(minutes=5).run_again().taints() == {gpu(1): "LinkSpeedLow"}


def test_the_budget_never_delays_a_release_and_a_freed_slot_is_used():
    cluster = settled(6, [slow_link(1)], remediation={"maxTainted": 1})
    cluster.set_faults(slow_link(1), slow_link(2))
    assert list(cluster.run_again().taints()) == [gpu(1)] and cluster.ready == (
        "False",
        "TaintBudgetExceeded",
    )
    cluster.watchers.append(lambda _: pytest.fail("over budget") if len(cluster.taints()) > 1 else None)

    cluster.set_faults(slow_link(2))

    assert list(cluster.run_again().taints()) == [gpu(2)] and cluster.ready == PASSED


def test_a_shared_fault_keeps_a_repaired_node_from_passing_and_its_end_blames_no_straggler():
    cluster = settled(6, [slow_link(1)], remediation={"maxTainted": "100%"})
    cluster.set_faults({"kind": "gdr-off", "node": "*"}, slow_link(1))
    cluster.run_again()
    cluster.set_faults({"kind": "gdr-off", "node": "*"})

    assert cluster.run_again().ready == ("False", "SharedFault") and list(cluster.taints()) == [gpu(1)]

    cluster.set_faults()
    cluster.set_busy(gpu(5))
    assert cluster.run_again().ready == PASSED and cluster.taints() == {}
    assert cluster.verdicts[gpu(5)] == "Untested"


@pytest.mark.parametrize("severity", ["Warning", "Ignore"])
def test_a_shared_fault_that_is_no_failure_only_counts_against_min_healthy(severity):
    faults = [*({"kind": "gdr-off", "node": gpu(n)} for n in range(4)), slow_link(4)]
    cluster = settled(7, faults, minHealthy=3, severity={"SharedFault": severity})

    assert cluster.ready == ("False", "TooFewHealthyNodes") and cluster.taints() == {gpu(4): "LinkSpeedLow"}
    reasons = {finding.reason for finding in cluster.status.findings}
    assert "GDROff" in reasons and ("SharedFault" in reasons) == (severity == "Warning")
    cluster.edit(minHealthy=2)
    assert cluster.wait(seconds=0).ready == PASSED and cluster.status.nodes.impaired == 4


@pytest.mark.parametrize(("budget", "impaired"), [(4, 4), (3, 0)])
def test_a_block_is_tainted_whole_or_not_at_all(budget, impaired):
    fault = {"kind": "rail-down", "block": "block-1", "rail": 3}
    cluster = settled(12, [fault], per_block=4, remediation={"maxTainted": budget})

    assert cluster.taints() == {}
    assert cluster.taints(KEYS.impaired) == {gpu(n): "RailDown" for n in range(4, 4 + impaired)}
    assert cluster.ready == (PASSED if impaired else ("False", "TaintBudgetExceeded"))
    cluster.set_faults()
    assert cluster.wait(minutes=5).taints(KEYS.impaired) == {} and cluster.status.nodes.healthy == 12


@pytest.mark.parametrize("severity", ["Warning", "Ignore"])
def test_lowering_a_severity_releases_the_node(severity):
    cluster = settled(4, [slow_link(1)])
    cluster.edit(severity={"LinkSpeedLow": severity})

    assert cluster.wait(seconds=0).taints() == {} and cluster.verdicts[gpu(1)] == "Healthy"
    assert [finding.severity for finding in cluster.status.findings] == ["Warning"] * (severity == "Warning")


def test_a_probe_that_fails_neither_heals_nor_blames():
    cluster = settled(4, [slow_link(1)])
    cluster.set_faults(*({"kind": "probe-garbled", "node": gpu(n)} for n in (1, 2)))

    assert list(cluster.run_again().taints()) == [gpu(1)]
    assert (cluster.verdicts[gpu(1)], cluster.verdicts[gpu(2)]) == ("Unhealthy", "Healthy")
    cluster.set_faults()
    assert cluster.wait(minutes=10).status.nodes.healthy == 4


def test_a_node_that_leaves_the_check_loses_our_marks_and_keeps_other_peoples():
    cluster = FakeCluster(4, [slow_link(1)])
    cluster.change(gpu(1), taints=(FOREIGN,), cordoned=True)
    assert len(cluster.wait(seconds=0).nodes[gpu(1)].taints) == 2

    cluster.label(gpu(1), "nvidia.com/gpu.present", "false")

    node = cluster.wait(minutes=5).nodes[gpu(1)]
    assert (node.taints, node.held_by, node.condition, node.cordoned) == ((FOREIGN,), (), None, True)
    assert gpu(1) not in cluster.reports


def test_the_taint_stays_while_another_check_holds_it():
    cluster = settled(4, [slow_link(1)])
    other = cluster.add_check("other", minHealthy=1)
    cluster.wait(seconds=0)
    other.edit(suspend=True)
    cluster.set_faults()
    assert list(cluster.run_again().taints()) == [gpu(1)] and cluster.nodes[gpu(1)].held_by == ("other",)


def test_a_retained_taint_outlives_its_check_until_a_new_one_sees_the_node_pass():
    cluster = settled(4, [slow_nic(1)], remediation={"onDelete": "Retain"})
    cluster.delete()
    assert list(cluster.taints()) == [gpu(1)] and not cluster.reports
    assert not any(key.startswith("passed.") for node in cluster.nodes.values() for key in node.labels)

    successor = FakeCluster(4)
    successor.nodes = cluster.nodes
    successor.set_busy(gpu(1))
    assert list(successor.wait(hours=1).taints()) == [gpu(1)]
    successor.set_busy()
    assert successor.wait(minutes=1).taints() == {}


@pytest.mark.parametrize(
    ("replacements", "tainted"),
    [pytest.param(0, {gpu(1): "BusBandwidthLow"}, id="the same machine"), pytest.param(1, {}, id="another")],
)
def test_a_new_node_inherits_the_failure_of_its_machine_and_not_of_its_name(replacements, tainted):
    cluster = settled(4, [slow_nic(1)])
    cluster.set_faults()
    cluster.override(gpu(1), replacements=replacements)
    cluster.join(1)
    cluster.set_busy(gpu(1))
    assert cluster.wait(seconds=30).taints() == tainted
    assert cluster.verdicts[gpu(1)] == ("Unhealthy" if tainted else "Untested")
    cluster.set_busy()
    assert cluster.wait(minutes=2).verdicts[gpu(1)] == "Healthy" and not cluster.taints()


def test_a_task_that_someone_deletes_is_run_again():
    cluster = FakeCluster(3)
    for stage in (Stage.HOST_PROBE, Stage.POD_PROBE, Stage.TRIALS):
        cluster.until(lambda stage=stage: any(live.task.stage is stage for live in cluster.live.values()))
        cluster.live = {name: replace(live, gone=True) for name, live in cluster.live.items()}
    assert cluster.wait(seconds=0).status.nodes.healthy == 3 and not cluster.status.findings


def test_a_taint_keeps_its_value_when_another_check_takes_it_over():
    named = Hold(check="old", kind="impaired", reason="BusBandwidthLow", taint="BusBandwidthLow")
    holds = {"old": named, "new": named.replace(check="new", reason=Reason.RAIL_SLOW)}
    assert handed_over(holds, "old", "new")["new"].reason == "BusBandwidthLow"
