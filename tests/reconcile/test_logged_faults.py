"""Faults in the kernel log, from the real watcher to the taint."""

import pytest

from tests.reconcile.test_watching import NODE, busy, fault, found

LOGGED = [
    (fault("gpu-off-bus"), "GPUHardwareError"),
    (fault("sxid"), "GPUHardwareError"),
    (fault("nic-firmware", rail=3), "NICHardwareError"),
]


@pytest.mark.parametrize(("logged", "reason"), LOGGED)
def test_the_watcher_taints_for_it_before_any_probe_runs(logged, reason):
    cluster, watchers = busy(3)
    tasks = len(cluster.created)
    cluster.set_faults(logged)
    watchers.look()
    cluster.until(cluster.taints)

    assert (cluster.taints(), len(cluster.created)) == ({NODE: reason}, tasks)


@pytest.mark.parametrize(("logged", "reason"), LOGGED[1:])
def test_it_stands_although_the_log_has_lost_it_when_the_probe_looks(logged, reason):
    cluster, watchers = busy(3)
    cluster.set_faults(logged)
    watchers.look()
    cluster.set_faults()

    cluster.wait(minutes=5)

    assert found(cluster) == [(reason, "Failure")]
    assert cluster.reports[NODE].findings[0].stage == "HostProbe"
