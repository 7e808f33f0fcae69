"""Asking a repair system for a reset, a reboot or a replacement, and when not to."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.reconcile.fake_cluster import KEYS, SELECTOR, gpu, slow_link
from tests.reconcile.fake_watchers import FakeWatchers
from tests.reconcile.repair.fleets import (
    BAD,
    QUIET,
    REBOOT,
    REPLACE,
    asked,
    breaks,
    events,
    fleet,
    mended,
    state_of,
    timeline,
    xid,
)
from tests.reconcile.repair.node_health_check import FENCE, FakeNodes, NodeHealthCheck, repairing
from tests.reconcile.templates import FROM_A_MAP, template
from trainready import reconcile
from trainready.api.names import OPT_OUT_LABEL
from trainready.kube.user_actions import _unmarked

GKE = {
    "Reboot": {"cloud.google.com/perform-reboot": "true"},
    "Replace": {"cloud.google.com/fault-behavior": "XID"},
}
(REBOOT_LABEL,), (REPLACE_LABEL,) = GKE.values()
HEALTH = "sagemaker.amazonaws.com/node-health-status"


@pytest.mark.parametrize("delay", [0, -1], ids=["the fence goes", "the fence waits for a person"])
def test_a_lost_gpu_is_rebooted_retested_and_released_with_no_person(delay):
    cluster = fleet()
    system = NodeHealthCheck(FakeNodes(cluster), healthy_delay=delay)

    repairing(breaks(cluster, xid()), system, minutes=4)

    assert system.reboots == [BAD] and not asked(cluster)
    assert events(cluster) == ["Tainted", "RepairRequested", "RepairDone", "Released"]
    assert timeline(cluster) == ["Failed", "RepairRequested", "Rebooted", "Passed"]
    assert cluster.nodes[BAD].taints == ((FENCE,) if delay else ()) and cluster.verdicts[BAD] == "Healthy"
    assert cluster.nodes[BAD].repair is None and state_of(cluster) is None


def test_a_fault_that_survives_two_reboots_ends_in_a_replacement():
    cluster = fleet(xid(), repair={"labels": GKE})
    system = NodeHealthCheck(FakeNodes(cluster, cured=()))

    repairing(cluster, system, minutes=15)
    cluster.now += timedelta(days=9)
    repairing(cluster, system, minutes=3)

    assert system.reboots == [BAD, BAD] and asked(cluster) == {BAD: (REPLACE, "Replace")}
    assert REPLACE_LABEL in cluster.nodes[BAD].labels and REBOOT_LABEL not in cluster.nodes[BAD].labels
    assert BAD in cluster.taints()


@pytest.mark.exhaustive
def test_a_system_that_answers_a_replacement_with_a_reboot_does_so_once():
    cluster = fleet(xid())
    system = NodeHealthCheck(FakeNodes(cluster, cured=()), types=(REBOOT, REPLACE))
    repairing(cluster, system, minutes=30)
    assert len(system.reboots) == 3 and asked(cluster) == {BAD: (REPLACE, "Replace")}


@pytest.mark.exhaustive
def test_the_second_reboot_waits_for_a_measurement_after_the_first():
    cluster = fleet(xid())
    cluster.garble = lambda node, text: "" if node == BAD else text
    cluster.reboot(BAD)

    assert (
        not asked(cluster.wait(minutes=30)) and state_of(cluster) == "Retesting" and BAD in cluster.taints()
    )


@pytest.mark.exhaustive
def test_a_probe_from_before_the_reboot_that_is_read_after_it_asks_for_no_second_one():
    cluster = fleet(xid())
    cluster.until(lambda: any(live.pods for live in cluster.live.values()))

    assert not asked(mended(cluster)) and not cluster.wait(minutes=2).taints()
    assert events(cluster).count("RepairRequested") == 1


@pytest.mark.exhaustive
def test_a_failure_that_is_only_held_after_a_relapse_asks_for_no_further_reboot():
    cluster = breaks(mended(fleet(xid())), xid())
    assert asked(cluster) == {BAD: (REBOOT, "Reboot")}

    mended(cluster).wait(minutes=2)
    assert cluster.failures(BAD) and not asked(cluster)
    assert not cluster.wait(minutes=10).taints() and events(cluster).count("RepairRequested") == 2


@pytest.mark.exhaustive
def test_a_reset_that_works_is_noticed_and_the_same_fault_then_gets_a_reboot():
    needs_reset = {"kind": "recovery-action", "node": BAD, "action": 1}
    cluster = fleet(needs_reset)
    assert asked(cluster) == {BAD: (REBOOT, "ResetGPU")}

    cluster.wait(minutes=17).set_faults()
    assert not asked(cluster.wait(minutes=6)) and not cluster.taints()
    assert timeline(cluster) == ["Failed", "RepairRequested", "Reset", "Passed"]
    assert asked(breaks(cluster, needs_reset)) == {BAD: (REBOOT, "Reboot")}


@pytest.mark.exhaustive
def test_a_reset_that_does_not_come_becomes_a_reboot_and_the_condition_keeps_its_time():
    cluster = fleet(xid(code=119))
    nodes = FakeNodes(cluster)
    before = nodes.conditions()[BAD]

    assert asked(cluster.wait(minutes=29)) == {BAD: (REBOOT, "ResetGPU")}
    assert asked(cluster.wait(minutes=7)) == {BAD: (REBOOT, "Reboot")} and nodes.conditions()[BAD] == before


@pytest.mark.exhaustive
def test_new_hardware_under_the_node_ends_the_request_and_starts_with_a_clean_record():
    cluster = fleet(xid())
    repairing(cluster, NodeHealthCheck(FakeNodes(cluster, cured=())), minutes=15)
    assert asked(cluster) == {BAD: (REPLACE, "Replace")}

    mended(cluster, replacements=1)
    assert not asked(cluster) and not cluster.taints()
    (old,) = cluster.histories.values()
    assert old.node_uid is None and old.events[-1].type == "Replaced"
    assert asked(breaks(cluster.wait(days=1), xid())) == {BAD: (REBOOT, "Reboot")}


# What is never handed over


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "faults",
    [
        pytest.param([{"kind": "rail-down", "block": "block-0", "rail": 1}], id="a dead leaf switch"),
        pytest.param([xid("*")], id="a fleet-wide driver fault"),
        pytest.param([slow_link(1)], id="a cable"),
    ],
)
def test_no_repair_is_asked_for(faults):
    cluster = fleet(*faults, nodes=8, per_block=4, repair={"maxNodes": "100%"}).wait(hours=1)
    assert any(map(cluster.failures, cluster.nodes)) and "RepairRequested" not in dict(
        map(reversed, cluster.events)
    )


@pytest.mark.exhaustive
def test_a_bad_template_asks_for_no_repair():
    cluster = fleet(template=template(**FROM_A_MAP), repair={"maxNodes": "100%"})
    cluster.config_maps["nccl"] = {"NCCL_P2P_DISABLE": "1"}
    cluster.run_again().wait(hours=1)
    assert cluster.ready[0] == "False" and not cluster.histories
    assert not any(node.repair_conditions for node in cluster.nodes.values())


@pytest.mark.exhaustive
def test_a_fleet_wide_fault_that_is_seen_on_one_node_first_asks_for_no_repair():
    cluster = fleet(nodes=12).wait(minutes=5)
    cluster.set_faults(xid("*"))

    cluster.run_again(BAD).wait(minutes=1)

    assert cluster.ready[0] == "False" and "Tainted" in events(cluster)
    assert "RepairRequested" not in {reason for _, reason in cluster.events} and not cluster.histories


@pytest.mark.exhaustive
def test_a_node_s_own_fault_is_confirmed_by_a_few_host_probes_even_on_a_busy_fleet():
    cluster = fleet(nodes=12).wait(minutes=5)
    cluster.set_busy(*cluster.nodes.keys() - {BAD})
    before = len(cluster.created)

    assert asked(breaks(cluster, xid())) == {BAD: (REBOOT, "Reboot")}
    assert len({task.nodes for task in cluster.created[before:]}) == 6


@pytest.mark.exhaustive
def test_a_watcher_s_finding_under_a_job_leads_to_one_reboot_after_the_job():
    cluster = fleet()
    cluster.set_busy(*cluster.nodes)
    watchers, system = FakeWatchers(cluster), NodeHealthCheck(FakeNodes(cluster))
    repairing(watchers.see(xid()), system, minutes=3)
    assert BAD in cluster.taints() and not system.reboots

    cluster.set_busy()
    repairing(cluster, system, minutes=4)
    assert system.reboots == [BAD] and not cluster.taints() and timeline(cluster).count("Failed") == 1


def test_a_fleet_wide_fault_that_one_watcher_reports_early_asks_for_no_repair():
    cluster = fleet(nodes=8).wait(minutes=1)
    watchers = FakeWatchers(cluster)
    cluster.wait(seconds=10).set_faults(xid("*"))
    watchers.look(BAD)
    cluster.wait(minutes=1)
    assert "Tainted" in events(cluster) and "RepairRequested" not in {reason for _, reason in cluster.events}


def test_a_lone_node_needs_no_witness():
    assert asked(fleet(xid(0), nodes=1)) == {gpu(0): (REBOOT, "Reboot")}


def test_a_node_is_handed_over_only_once_its_job_has_ended():
    cluster = fleet()
    cluster.set_busy(BAD)
    assert not asked(breaks(cluster, xid()).wait(hours=2)) and state_of(cluster) == "NodeBusy"
    assert BAD in cluster.taints()

    cluster.set_busy()
    assert asked(cluster.wait(seconds=0)) == {BAD: (REBOOT, "Reboot")}


@pytest.mark.exhaustive
@pytest.mark.parametrize("taken", [False, True])
def test_a_pod_that_tolerates_the_taint_pauses_the_request(taken):
    cluster = fleet(xid(), repair={"labels": GKE})
    if taken:
        cluster.label(BAD, REBOOT_LABEL, None)

    cluster.set_busy(BAD)
    assert not asked(cluster.wait(seconds=0)) and REBOOT_LABEL not in cluster.nodes[BAD].labels
    cluster.set_busy()
    assert asked(cluster.wait(seconds=0)) and (REBOOT_LABEL in cluster.nodes[BAD].labels) != taken


@pytest.mark.exhaustive
def test_a_node_without_our_taint_is_not_handed_over():
    cluster = fleet(xid(), remediation={"maxTainted": 0})
    assert state_of(cluster) == "NotTainted" and not asked(cluster)
    cluster.taint(BAD, KEYS.unhealthy, "RMA-1234")
    assert not asked(cluster.wait(minutes=5))


# The limits


def test_the_budget_is_shared_by_all_checks_and_a_share_is_of_all_their_nodes():
    cluster = fleet(nodes=12, nodeSelector={"matchLabels": {"pool": "a"}}, repair={"maxNodes": "10%"})
    for number in range(12):
        cluster.label(gpu(number), "pool", "ab"[number % 2])
    spec = {"nodeSelector": {"matchLabels": {"pool": "b"}}, "remediation": {"maxTainted": 6}}
    other = cluster.add_check("b", **spec, repair={"maxNodes": "10%"})
    cluster.set_faults(xid(0), xid(2), {"kind": "gpu-missing", "node": BAD})
    cluster.wait(minutes=1)
    waiting = {
        name for check in (cluster, other) for name in check.reports if state_of(check, name) == "BudgetFull"
    }

    assert len(asked(cluster)) == 2 and len(waiting) == 1
    mended(cluster, min(asked(cluster)))
    assert len(asked(cluster)) == 2 and waiting < asked(cluster).keys()


@pytest.mark.exhaustive
def test_a_fault_that_spreads_slowly_stops_at_the_daily_limit():
    cluster = fleet(nodes=10, repair={"maxNodes": 2}, **QUIET)
    system = NodeHealthCheck(FakeNodes(cluster))
    for number in range(4):
        repairing(breaks(cluster.wait(hours=1), xid(number)), system, minutes=3)

    assert system.reboots == [gpu(0), gpu(1)] and not asked(cluster)
    assert [state_of(cluster, gpu(number)) for number in (2, 3)] == ["DailyLimit"] * 2
    assert asked(breaks(cluster, {"kind": "gpu-missing", "node": gpu(7)})).keys() == {gpu(7)}
    mended(cluster, gpu(7))

    cluster.now += timedelta(hours=20)
    assert not asked(cluster.wait(minutes=1))
    assert asked(cluster.wait(minutes=70)).keys() == {gpu(2)}


@pytest.mark.exhaustive
def test_the_daily_limit_outlives_nodes_and_checks():
    cluster = fleet(xid())
    cluster.remove(BAD)
    cluster.delete()
    check = cluster.add_check("new", remediation={"maxTainted": 3})
    cluster.set_faults(xid(2))
    assert not asked(cluster.wait(hours=1)) and state_of(check, gpu(2)) == "DailyLimit"


@pytest.mark.exhaustive
def test_without_a_place_to_count_repairs_none_is_asked_for_and_the_taint_still_comes():
    cluster = fleet()
    cluster.histories = None
    assert BAD in breaks(cluster, xid()).taints() and not asked(cluster) and state_of(cluster) == "NoHistory"
    cluster.histories = {}
    assert asked(cluster.wait(minutes=1))


# Labels


def test_a_label_that_the_provider_removed_is_not_set_again():
    cluster = fleet(xid(), repair={"labels": GKE})
    assert cluster.nodes[BAD].labels[REBOOT_LABEL] == "true"
    cluster.label(BAD, REBOOT_LABEL, None)
    cluster.restart()
    assert REBOOT_LABEL not in cluster.wait(hours=3).nodes[BAD].labels and asked(cluster)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("provider_sets", "ends_as"), [(None, "Schedulable"), ("Unschedulable", "Unschedulable")]
)
def test_a_label_gets_its_old_value_back_unless_the_provider_has_changed_it(provider_sets, ends_as):
    labels = {"Reboot": {HEALTH: "UnschedulablePendingReboot"}}
    cluster = fleet(repair={"labels": labels})
    cluster.label(BAD, HEALTH, "Schedulable")
    assert breaks(cluster, xid()).nodes[BAD].labels[HEALTH] == "UnschedulablePendingReboot"
    if provider_sets:
        cluster.label(BAD, HEALTH, provider_sets)
    assert mended(cluster).nodes[BAD].labels[HEALTH] == ends_as


@pytest.mark.exhaustive
def test_an_edit_of_the_labels_reaches_a_standing_request():
    cluster = fleet(xid(), repair={"labels": {"Reboot": {"example.com/typo": "true"}}})
    cluster.edit(repair={"labels": GKE})
    labels = cluster.wait(seconds=0).nodes[BAD].labels
    assert REBOOT_LABEL in labels and "example.com/typo" not in labels
    assert events(cluster).count("RepairRequested") == 1


# The end of a request


def _retained(cluster):
    cluster.edit(remediation={"onDelete": "Retain"})
    cluster.delete()


@pytest.mark.parametrize(
    ("end", "left"),
    [
        pytest.param(lambda c: c.delete(), None, id="the check is deleted"),
        pytest.param(_retained, None, id="the check is deleted and its taint stays"),
        pytest.param(lambda c: c.edit(remediation={"mode": "Observe"}), None, id="Observe"),
        pytest.param(lambda c: c.label(BAD, OPT_OUT_LABEL, "true"), None, id="opt-out"),
        pytest.param(lambda c: c.label(BAD, SELECTOR, None), None, id="the node leaves the check"),
        pytest.param(lambda c: c.untaint(BAD), "False", id="a person releases it"),
        pytest.param(lambda c: c.edit(repair={"maxNodes": 0}), "False", id="maxNodes 0"),
        pytest.param(lambda c: c.edit(severity={"GPUHardwareError": "Warning"}), "False", id="a severity"),
    ],
)
def test_the_request_is_withdrawn(end, left):
    cluster = fleet(xid(), repair={"labels": GKE})
    end(cluster)
    node = cluster.wait(minutes=20).nodes[BAD]
    assert node.repair is None and REBOOT_LABEL not in node.labels
    assert node.repair_conditions.get(REBOOT, [None])[0] == left


@pytest.mark.exhaustive
def test_a_check_that_takes_the_node_over_keeps_the_request_as_it_is():
    cluster = fleet(xid(), repair={"labels": GKE})
    nodes, request = FakeNodes(cluster), cluster.nodes[BAD].repair
    before = nodes.conditions()
    cluster.label(BAD, REBOOT_LABEL, None)
    cluster.add_check("new", repair={"labels": GKE})
    cluster.delete()

    node = cluster.wait(minutes=10).nodes[BAD]
    assert node.repair == request.replace(check="new") and nodes.conditions() == before
    assert REBOOT_LABEL not in node.labels


@pytest.mark.exhaustive
def test_a_request_of_a_check_that_vanished_does_not_keep_its_place_in_the_budget():
    cluster = fleet(xid())
    cluster.label(BAD, "pool", "old")
    del cluster.checks["check"]
    others = {"key": "pool", "operator": "DoesNotExist"}
    cluster.add_check("new", nodeSelector={"matchExpressions": [others]})
    assert not asked(cluster.wait(seconds=0)) and cluster.nodes[BAD].repair is None


def test_unmark_leaves_no_trace_of_a_request():
    cluster = fleet(xid(), repair={"labels": GKE})
    cluster.apply(_unmarked(cluster.nodes[BAD], KEYS))
    node = cluster.nodes[BAD]
    assert not (node.repair or node.repair_conditions or REBOOT_LABEL in node.labels or _unmarked(node, KEYS))


@pytest.mark.exhaustive
def test_a_reboot_ends_the_request_even_while_the_spec_is_invalid():
    cluster = fleet(xid(), repair={"labels": GKE})

    def step():
        for action in reconcile.invalid(replace(cluster.state(), live={}), "a typo", cluster.now).actions:
            cluster.apply(action)

    step()
    assert asked(cluster)
    cluster.reboot(BAD)
    step()
    assert not asked(cluster) and REBOOT_LABEL not in cluster.nodes[BAD].labels and BAD in cluster.taints()
