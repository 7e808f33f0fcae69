"""Hard faults on a busy fleet, seen by the real watcher and judged by `step`."""

import weakref
from datetime import timedelta

import pytest

from tests.reconcile.fake_cluster import KEYS, gpu, settled, slow_link
from tests.reconcile.fake_watchers import FakeWatchers
from trainready.checks.watcher import OUTAGE_GRACE, Outage
from trainready.controller.metrics import CheckSnapshot, Snapshot
from trainready.facts.host import HostFacts
from trainready.facts.packed import pack, unpack
from trainready.probe.watch.watcher import COUNTER_SECONDS, JITTER
from trainready.reconcile import watching
from trainready.reconcile.watching import COUNTERS_WAIT, QUIET
from trainready.sim.hardware.view.machine import SimulatedMachine

NODE = gpu(1)


def fault(kind, node=1, **parameters):
    return {"kind": kind, "node": gpu(node), **parameters}


def busy(nodes=6, **spec):
    cluster = settled(nodes, **{"remediation": {"maxTainted": "100%"}, "hostProbe": {"window": "0s"}} | spec)
    cluster.set_busy(*cluster.nodes)
    watchers = FakeWatchers(cluster)
    cluster.wait(seconds=10)
    return cluster, watchers


def found(cluster, node=NODE):
    return [(f.reason.value, f.severity.value) for f in cluster.reports[node].findings]


def ever_tainted(cluster):
    tainted = set()
    cluster.watchers.append(lambda _: tainted.update(cluster.taints()))
    return tainted


@pytest.mark.parametrize(
    ("hard", "reason"),
    [
        (fault("xid", code=79), "GPUHardwareError"),
        (fault("xid", code=154, action=2), "GPUHardwareError"),
        (fault("gpu-off-bus"), "GPUHardwareError"),
        (fault("sxid"), "GPUHardwareError"),
        (fault("nic-firmware", rail=3), "NICHardwareError"),
        (fault("gpu-missing"), "GPUMissing"),
        (fault("link-down", rail=3), "LinkDown"),
        (slow_link(1), "LinkSpeedLow"),
        (fault("nic-missing", rail=3), "NICMissing"),
    ],
)
def test_a_hard_fault_taints_a_busy_node_before_any_probe_runs(hard, reason):
    cluster, watchers = busy()
    tasks, began = len(cluster.created), cluster.now
    cluster.set_faults(hard)
    watchers.look()
    cluster.until(cluster.taints)

    assert cluster.taints() == {NODE: reason}
    assert (cluster.now - began, len(cluster.created)) == (QUIET, tasks)
    assert cluster.reports[NODE].watch.detection_seconds == QUIET.seconds
    cluster.wait(seconds=30)
    assert [(f.reason, f.stage) for f in cluster.reports[NODE].findings] == [(reason, "HostProbe")]


def test_watchers_that_see_nothing_wrong_cause_no_write():
    cluster = settled(6)
    writes = cluster.writes
    watchers = FakeWatchers(cluster)
    watchers.see(fault("xid", code=13), seconds=600)
    assert (cluster.writes, watchers.reports, cluster.sightings) == (writes, 0, {})


@pytest.mark.parametrize("unwatched", [0, 3])
def test_a_dead_leaf_is_one_finding_and_no_node_is_ever_blamed(unwatched):
    cluster, watchers = busy(24, per_block=8)
    cluster.outages = {gpu(n): Outage(cluster.now, "it is starting") for n in range(unwatched)}
    blamed = ever_tainted(cluster)
    cluster.set_faults({"kind": "rail-down", "block": "block-0", "rail": 2})
    for number in range(unwatched, 8):
        watchers.look(gpu(number))
        cluster.wait(seconds=1)
    cluster.wait(minutes=5)

    assert not blamed
    assert cluster.taints(KEYS.impaired) == {gpu(n): "RailDown" for n in range(8)}
    assert {f.reason for f in cluster.status.findings if f.fails} == {"RailDown"}


@pytest.mark.exhaustive
def test_news_from_elsewhere_does_not_cut_a_dead_leaf_in_two():
    cluster, watchers = busy(16, per_block=8)
    blamed, elsewhere = ever_tainted(cluster), [fault("link-flaps", node) for node in range(8, 15)]
    cluster.set_faults(*elsewhere)
    for number in range(8, 15):
        watchers.look(gpu(number))
        cluster.wait(seconds=2)
    cluster.set_faults(*elsewhere, {"kind": "rail-down", "block": "block-0", "rail": 2})
    for number in range(8):
        watchers.look(gpu(number))
        cluster.wait(seconds=1)
    cluster.wait(minutes=1)
    assert not blamed
    assert cluster.taints(KEYS.impaired) == {gpu(n): "RailDown" for n in range(8)}


@pytest.mark.exhaustive
@pytest.mark.parametrize("nodes", [1, 8])
def test_errors_that_the_nodes_of_a_leaf_read_one_by_one_are_the_leafs(nodes):
    cluster, watchers = busy(16, per_block=8)
    blamed = ever_tainted(cluster)
    watchers.see(*(fault("link-errors", node, rail=2) for node in range(nodes)), seconds=40)
    for number in range(8):
        watchers.world.hosts[gpu(number)].skip(40)
        watchers.look(gpu(number))
        cluster.wait(seconds=4)
    cluster.wait(seconds=COUNTERS_WAIT.seconds)
    failing = {gpu(n): "LinkErrors" for n in range(nodes)}
    assert (blamed, cluster.taints(KEYS.impaired)) == ((set(failing), {}) if nodes == 1 else (set(), failing))


@pytest.mark.parametrize(("seen_first", "comes_up"), [(True, True), (False, False)])
def test_a_link_has_time_to_come_up_after_a_pod_took_its_interface(seen_first, comes_up, monkeypatch):
    cluster, watchers = busy(3, profile="h100-roce")
    blamed, down, names = ever_tainted(cluster), fault("link-down", rail=3), SimulatedMachine.list
    watchers.look()
    if seen_first:
        watchers.see(down, seconds=1)
    monkeypatch.setattr(
        SimulatedMachine, "list", lambda own, path: [] if path.endswith("/device/net") else names(own, path)
    )
    watchers.see(down, seconds=10)
    assert not blamed
    for _ in range(2):
        watchers.see(*[down] * (not comes_up), seconds=25)
    assert blamed == (set() if comes_up else {NODE})


def test_errors_wait_until_every_watcher_has_read_its_counters():
    assert timedelta(seconds=COUNTER_SECONDS * (1 + JITTER)) + QUIET < COUNTERS_WAIT


def test_the_facts_of_a_fleet_are_never_all_unpacked_at_once(monkeypatch):
    cluster, unpack, made, alive = settled(6), watching.unpack, [], []

    def counting(*arguments):
        made.append(weakref.ref(facts := unpack(*arguments)))
        alive.append(sum(one() is not None for one in made))
        return facts

    monkeypatch.setattr(watching, "unpack", counting)
    FakeWatchers(cluster)
    cluster.wait(seconds=10)
    assert len(made) >= 6 and max(alive) <= 2


def test_a_fault_on_most_nodes_taints_none():
    cluster, watchers = busy()
    blamed = ever_tainted(cluster)
    watchers.see(*(fault("xid", node, code=119) for node in range(5)), seconds=300)
    assert not blamed
    assert "SharedFault" in {f.reason for f in cluster.status.findings}


def test_the_taint_budget_holds():
    cluster, watchers = busy(remediation={"maxTainted": 1})
    watchers.see(fault("xid", 1), fault("link-down", 2))
    assert (len(cluster.taints()), cluster.status.taints_held_back) == (1, 1)


def test_a_link_that_is_back_is_probed_at_once_and_released_after_a_pass():
    cluster, watchers = busy()
    watchers.see(fault("link-down", rail=3), seconds=1800)
    watchers.see()
    assert (cluster.failures(NODE), cluster.taints()) == ([], {NODE: "LinkDown"})

    cluster.set_busy()
    cluster.wait(minutes=1)
    assert (found(cluster), cluster.taints()) == ([], {})


def test_flaps_that_nobody_saw_are_counted_across_probes():
    cluster, watchers = busy()
    for count, severity in ((1, "Warning"), (2, "Warning"), (3, "Failure")):
        assert not cluster.taints()
        cluster.wait(minutes=70)
        watchers.see(fault("link-flaps", rail=3, count=count))
        assert found(cluster) == [("LinkErrors", severity)]
        assert f"went down {count} time" in cluster.reports[NODE].findings[0].message
    assert cluster.taints() == {NODE: "LinkErrors"}

    cluster.set_busy()
    cluster.wait(hours=1)
    watchers.see(fault("link-flaps", rail=3, count=4))
    assert (found(cluster), cluster.taints()) == ([("LinkErrors", "Warning")], {})


def test_the_warning_of_a_flap_lapses_on_a_node_that_stays_busy():
    cluster, watchers = busy(maxAge="3h")
    cluster.wait(minutes=1)
    watchers.see(fault("link-flaps"))
    assert found(cluster) == [("LinkErrors", "Warning")]
    assert found(cluster.wait(hours=5)) == []


@pytest.mark.exhaustive
def test_a_leaf_that_keeps_restarting_is_blamed_in_place_of_its_nodes():
    cluster, watchers = busy(24, per_block=8)
    blamed = ever_tainted(cluster)
    for count in (1, 2, 3):
        cluster.wait(minutes=5)
        cluster.set_faults(*(fault("link-flaps", node, rail=2, count=count) for node in range(8)))
        for number in range(8):
            watchers.look(gpu(number))
            cluster.wait(seconds=4)
    assert not blamed
    assert cluster.taints(KEYS.impaired) == {gpu(n): "LinkErrors" for n in range(8)}


@pytest.mark.parametrize("how", ["cordon", "suspend"])
def test_work_on_a_node_that_is_out_of_service_is_no_fault(how):
    cluster, watchers = busy()

    def out_of_service(out):
        cluster.change(NODE, cordoned=out) if how == "cordon" else cluster.edit(suspend=out)

    blamed = ever_tainted(cluster)
    out_of_service(True)
    for _ in range(3):
        watchers.see(fault("link-down"), seconds=60)
        watchers.see(seconds=120)
    out_of_service(False)
    cluster.wait(minutes=1)
    assert (blamed, found(cluster)) == (set(), [])


def test_a_fault_that_outlasts_the_cordon_is_judged_when_that_ends():
    cluster, watchers = busy()
    cluster.change(NODE, cordoned=True)
    assert not watchers.see(fault("link-down"), seconds=60).taints()
    cluster.change(NODE, cordoned=False)
    assert cluster.wait(seconds=0).taints() == {NODE: "LinkDown"}
    assert cluster.reports[NODE].watch.detection_seconds is None


def test_a_probe_that_read_the_node_before_the_fault_does_not_clear_it():
    cluster, watchers = busy()
    cluster.request = "now"
    cluster.until(lambda: cluster.live and all(live.pods for live in cluster.live.values()))
    cluster.set_faults(fault("link-down"))
    watchers.look()
    cluster.now += QUIET
    cluster.until(lambda: cluster.failures(NODE))
    failures = []
    cluster.watchers.append(lambda _: failures.append(cluster.failures(NODE)))
    cluster.wait(minutes=1)
    assert failures and all(failures)


def test_facts_that_are_read_again_after_a_restart_change_nothing():
    cluster, watchers = busy()
    cluster.set_faults(fault("xid"), fault("link-flaps", 2))
    cluster.wait(minutes=1)
    watchers.look()
    sightings = dict(cluster.sightings)
    writes = cluster.wait(seconds=20).writes
    cluster.restart()
    cluster.sightings = sightings
    assert cluster.wait(seconds=10).writes == writes


def test_a_watcher_that_fails_is_a_warning_and_the_verdict_stands():
    cluster, _ = busy()
    cluster.outages = {NODE: Outage(cluster.now, "its pod fails: CrashLoopBackOff")}
    cluster.wait(seconds=OUTAGE_GRACE.seconds - 1).stir()
    assert found(cluster.wait(seconds=0)) == []

    cluster.now += timedelta(seconds=1)
    cluster.stir()
    assert found(cluster.wait(seconds=0)) == [("WatcherDown", "Warning")]
    assert (cluster.verdicts[NODE], cluster.ready[0]) == ("Healthy", "True")


def test_the_time_to_detect_is_exported_only_for_the_failure_that_the_watcher_found():
    cluster, watchers = busy()

    def exported():
        check = CheckSnapshot("check", cluster.spec, cluster.status, cluster.reports)
        lines = Snapshot(cluster.now, True, checks=[check]).exposition().decode().splitlines()
        return [line.split()[-1] for line in lines if line.startswith("trainready_node_detection_seconds")]

    watchers.see(fault("link-down"))
    assert exported() == ["3.0"]
    watchers.see().set_busy()
    cluster.wait(minutes=5).set_faults(fault("gpu-throttled"))
    assert (list(cluster.run_again().taints()), exported()) == ([NODE], [])


def test_a_gpu_that_only_the_driver_shows_is_not_missed():
    cluster, watchers = busy()
    report = cluster.reports[NODE]
    host = unpack(HostFacts, report.evidence.host)
    paravirtual = host.replace(gpus=tuple(one.replace(pci_id="1414:008e") for one in host.gpus))
    cluster.reports[NODE] = report.replace(evidence=report.evidence.replace(host=pack(paravirtual)))
    assert not watchers.see(fault("gpu-missing")).taints()
