"""Failures that are rightly tainted, and for which no machine may be rebooted or deleted."""

import pytest

from tests.reconcile.fake_cluster import gpu, slow_link, slow_nic
from tests.reconcile.fake_watchers import FakeWatchers
from tests.reconcile.repair.fleets import (
    BAD,
    QUIET,
    REBOOT,
    REPLACE,
    asked,
    breaks,
    events,
    flaps,
    fleet,
    lemon,
    mended,
    state_of,
    xid,
)

FIRMWARE = {"kind": "nic-firmware", "node": BAD, "rail": 2, "error": "fatal"}
NO_NIC = {"kind": "nic-missing", "node": BAD, "rail": 2}
NO_NVLINK = {"kind": "nvlink-down", "node": BAD}


def blink(cluster, watchers, fault):
    """The watcher sees the fault, which has gone by the time that a probe looks."""
    cluster.set_faults(fault)
    watchers.look()
    cluster.set_faults()
    return cluster.wait(seconds=30)


def test_a_watcher_s_word_alone_asks_for_no_repair():
    cluster = fleet(nodes=1)
    blink(cluster, FakeWatchers(cluster), {"kind": "gpu-missing", "node": gpu(0)})
    assert "Tainted" in events(cluster, gpu(0)) and "RepairRequested" not in events(cluster, gpu(0))


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(NO_NIC, id="the NIC's driver is reloaded"),
        pytest.param(NO_NVLINK, id="Fabric Manager restarts", marks=pytest.mark.exhaustive),
    ],
)
def test_a_fault_that_software_ends_within_two_minutes_asks_for_no_repair(fault):
    cluster = breaks(fleet(), fault).wait(minutes=2)
    assert BAD in cluster.taints() and state_of(cluster) == "Confirming"
    cluster.set_faults()
    assert not cluster.wait(minutes=3).taints() and "RepairRequested" not in events(cluster)


@pytest.mark.exhaustive
def test_a_card_that_its_driver_has_not_recovered_in_three_minutes_gets_a_reboot():
    cluster = breaks(fleet(), FIRMWARE)
    assert not asked(cluster.wait(minutes=2))
    assert asked(cluster.wait(seconds=90)) == {BAD: (REBOOT, "Reboot")}


@pytest.mark.exhaustive
def test_a_request_ends_with_the_fault_although_a_relapse_keeps_the_node_held():
    needs_reset = {"kind": "recovery-action", "node": BAD, "action": 1}
    cluster = breaks(flaps(fleet(**QUIET), 1), needs_reset)
    assert asked(cluster)
    cluster.set_faults()
    assert not asked(cluster.wait(minutes=2)) and cluster.failures(BAD)


@pytest.mark.exhaustive
def test_a_failure_that_could_not_be_retested_does_not_hide_a_new_one():
    cluster = fleet({"kind": "nvlink-errors", "node": BAD}, **QUIET).wait(minutes=1)
    assert asked(cluster) == {BAD: (REBOOT, "Reboot")}
    cluster.set_faults(NO_NIC)
    cluster.reboot(BAD)
    assert cluster.wait(minutes=5).nodes[BAD].repair.reason == "NICMissing"


def test_like_nodes_that_are_all_down_are_no_witnesses():
    cluster = fleet()
    for name in cluster.nodes.keys() - {BAD}:
        cluster.change(name, ready_since=None)
    assert not asked(breaks(cluster, xid())) and state_of(cluster) == "Confirming"


@pytest.mark.exhaustive
def test_nor_are_those_that_show_the_fault_in_another_way():
    cluster = fleet(repair={"maxNodes": "100%"})
    missing = ({"kind": "gpu-missing", "node": gpu(number)} for number in (0, 2))
    assert not asked(breaks(cluster, xid(), *missing, NO_NVLINK | {"node": gpu(3)}))


@pytest.mark.exhaustive
def test_one_dead_node_holds_up_no_repair_in_a_small_pool():
    cluster = fleet(nodes=3)
    cluster.change(gpu(0), ready_since=None)
    assert asked(breaks(cluster, xid())).keys() == {BAD}


def test_a_failure_that_begins_under_a_cordon_waits_for_the_cordon_s_end():
    cluster = fleet()
    cluster.change(BAD, cordoned=True)
    assert not asked(breaks(cluster, xid())) and state_of(cluster) == "Cordoned"
    cluster.change(BAD, cordoned=False)
    assert asked(cluster.wait(seconds=5))

    cluster.change(BAD, cordoned=True)  # The repair system's.
    cluster.reboot(BAD)
    assert asked(cluster.wait(minutes=1)) and events(cluster).count("RepairRequested") == 2


@pytest.mark.exhaustive
def test_a_cordon_that_ends_the_job_on_a_failed_node_holds_up_nothing():
    cluster = fleet()
    cluster.set_busy(BAD)
    breaks(cluster, xid()).change(BAD, cordoned=True)
    cluster.set_busy()
    assert asked(cluster.wait(seconds=5))


@pytest.mark.exhaustive
def test_what_happens_while_a_cordoned_node_s_cable_is_mended_asks_for_no_repair():
    cluster = fleet(slow_link(1))
    cluster.change(BAD, cordoned=True)
    assert not asked(breaks(cluster, NO_NIC).wait(minutes=10))


@pytest.mark.exhaustive
def test_work_on_a_cordoned_node_does_not_count_against_its_machine():
    cluster = fleet(**QUIET)
    for _ in range(3):
        cluster.wait(days=1.1).change(BAD, cordoned=True)
        mended(breaks(cluster, slow_link(1))).change(BAD, cordoned=False)
    assert not cluster.wait(minutes=5).taints() and events(cluster).count("Tainted") == 3


@pytest.mark.exhaustive
def test_a_setting_that_keeps_coming_back_holds_the_machine_and_does_not_delete_it():
    cluster = fleet(**QUIET)
    for _ in range(3):
        mended(breaks(cluster.wait(days=1.1), {"kind": "acs-on", "node": BAD}))
    assert cluster.taints() == {BAD: "RecurringFailures"} and not asked(cluster)


@pytest.mark.exhaustive
def test_nor_do_faults_that_no_test_has_confirmed():
    cluster = fleet(**QUIET)
    for _ in range(3):
        blink(cluster.wait(days=1.1), FakeWatchers(cluster), NO_NIC).wait(minutes=2)
    assert cluster.taints() == {BAD: "RecurringFailures"} and not asked(cluster)


@pytest.mark.exhaustive
def test_a_host_that_comes_back_as_its_own_replacement_is_not_deleted_for_ever():
    cluster = lemon()
    requests = []
    for boot in range(1, 4):
        requests.append(asked(cluster))
        cluster.remove(BAD)
        cluster.override(BAD, reboots=boot)
        cluster.join(1, boot_id=str(boot))
        cluster.wait(minutes=5)
    assert requests == [{BAD: (REPLACE, "Replace")}] * 2 + [{}]
    assert state_of(cluster) == "NotReplaced" and BAD in cluster.taints()


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", [slow_link(1), slow_nic(1)], ids=["a slow link", "a slow test"])
def test_a_machine_whose_cable_may_be_what_keeps_failing_is_held_and_not_replaced(fault):
    cluster = flaps(fleet(**QUIET), 3, fault=fault)
    (found,) = (found for found in cluster.reports[BAD].findings if found.fails)
    assert (found.reason, found.action) == ("RecurringFailures", "Inspect")
    assert cluster.taints() == {BAD: "RecurringFailures"} and not asked(cluster)


@pytest.mark.exhaustive
def test_a_request_that_ended_without_a_reboot_does_not_bring_a_replacement_nearer():
    needs_reset = {"kind": "recovery-action", "node": BAD, "action": 1}
    cluster = fleet(severity={"RecurringFailures": "Ignore"}, **QUIET)
    for action in ("ResetGPU", "Reboot", "Reboot"):
        assert asked(breaks(cluster, needs_reset)) == {BAD: (REBOOT, action)}
        cluster.set_faults()
        assert not cluster.run_again(BAD).wait(minutes=1).taints()
        cluster.reboot(BAD)  # As for a new kernel.
        cluster.wait(days=1.1)
