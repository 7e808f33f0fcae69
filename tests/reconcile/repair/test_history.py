"""What is remembered of a machine, for how long, and when it is held for failing too often."""

from datetime import timedelta
from random import Random

import pytest

from tests.reconcile.fake_cluster import START, gpu, slow_link, slow_nic
from tests.reconcile.repair.fleets import (
    BAD,
    QUIET,
    REPLACE,
    asked,
    breaks,
    events,
    flaps,
    fleet,
    history_of,
    lemon,
    mended,
    state_of,
    timeline,
    xid,
)
from tests.reconcile.repair.node_health_check import FakeNodes, NodeHealthCheck
from trainready.api.machine import MAX_EVENTS, Happening, MachineHistory
from trainready.reconcile.repair import machines

NEW_NAME = gpu(40)


def renamed(cluster, *faults, old_node_stays=False):
    cluster.fleet["renamed"] = {BAD: NEW_NAME}
    cluster.set_faults(*faults)
    cluster.change(BAD, ready_since=None) if old_node_stays else cluster.remove(BAD)
    cluster.join(40, labels=cluster.nodes[gpu(0)].labels)
    return cluster


@pytest.mark.exhaustive
def test_a_healthy_fleet_stores_no_history_and_a_failing_one_soon_stops_writing_it():
    cluster = fleet().wait(hours=3)
    assert not cluster.histories
    history = history_of(breaks(cluster, xid()))
    assert history_of(cluster.wait(hours=3)) is history


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("times", "days", "held"), [(2, 1.1, False), (3, 1.1, True), (4, 4, False), (5, 4, True), (5, 8, False)]
)
def test_a_machine_is_held_after_three_failures_in_a_week_or_five_in_a_month(times, days, held):
    cluster = flaps(fleet(nodes=4, **QUIET), times, days)
    assert cluster.taints() == ({BAD: "RecurringFailures"} if held else {})
    assert asked(cluster) == ({BAD: (REPLACE, "Replace")} if held else {})
    assert events(cluster).count("Released") == times - held


@pytest.mark.exhaustive
def test_no_pass_and_no_time_ends_it():
    cluster = lemon().run_again(BAD)
    cluster.now += timedelta(days=31)
    cluster.wait(minutes=1)
    (found,) = (found for found in cluster.reports[BAD].findings if found.fails)
    assert found.message == "The machine has failed 3 times in 7 days: PCIeDegraded (3)."
    assert cluster.taints() == {BAD: "RecurringFailures"} and cluster.verdicts[BAD] == "Unhealthy"


def forgotten(cluster):
    cluster.histories.clear()
    cluster.stir()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "end",
    [
        pytest.param(lambda c: c.untaint(BAD), id="a release"),
        pytest.param(forgotten, id="deleting the history"),
        pytest.param(lambda c: c.reboot(BAD, swappedGpus=[3]), id="a new GPU"),
        pytest.param(lambda c: c.reboot(BAD, replacements=1), id="another machine"),
    ],
)
def test_what_ends_it_also_starts_the_count_afresh(end):
    cluster = lemon()
    end(cluster)
    assert not cluster.wait(minutes=5).taints() and not asked(cluster) and cluster.verdicts[BAD] == "Healthy"
    assert not flaps(cluster, 2).taints()


@pytest.mark.exhaustive
@pytest.mark.parametrize(("level", "shown"), [("Warning", True), ("Ignore", False)])
def test_a_severity_keeps_it_from_holding_the_machine(level, shown):
    cluster = lemon(severity={"RecurringFailures": level})
    assert not cluster.taints() and cluster.verdicts[BAD] == "Healthy" and timeline(cluster)[-1] == "Passed"
    assert [f.reason for f in cluster.reports[BAD].findings] == ["RecurringFailures"] * shown
    cluster.edit(severity={})
    cluster.wait(seconds=5).now += timedelta(days=31)
    assert bool(cluster.wait(seconds=5).taints()) == shown


@pytest.mark.exhaustive
def test_failures_that_were_not_the_machine_s_own_do_not_count():
    cluster = fleet(nodes=8, per_block=4, **QUIET)
    for faults in ([{"kind": "rail-down", "block": "block-0", "rail": 1}], [slow_link(n) for n in range(8)]):
        cluster.set_faults(*faults)
        cluster.run_again(BAD).run_again().set_faults()
        cluster.run_again().wait(hours=1)
    assert not cluster.histories and not cluster.taints()


@pytest.mark.exhaustive
def test_two_checks_count_one_failure_once():
    cluster = fleet(nodes=4, **QUIET)
    other = cluster.add_check("other", **QUIET)
    breaks(cluster.wait(minutes=1), slow_link(1))
    other.request = "again"
    cluster.wait(minutes=1).set_faults()
    cluster.run_again().wait(hours=1)
    assert timeline(cluster) == ["Failed", "Passed"] and not cluster.taints()


@pytest.mark.exhaustive
def test_a_check_that_cannot_see_the_failure_does_not_end_it():
    cluster = fleet(nodes=4, **QUIET)
    other = cluster.add_check("other", severity={"LinkSpeedLow": "Ignore"}, **QUIET)
    breaks(cluster.wait(minutes=1), slow_link(1))
    other.request = "again"
    assert timeline(cluster.wait(hours=1)) == ["Failed"]


@pytest.mark.exhaustive
def test_a_check_that_has_not_seen_the_new_hardware_does_not_undo_the_replacement():
    cluster = fleet(xid(), nodes=4, **QUIET)
    other = cluster.add_check("other", **QUIET)
    cluster.wait(seconds=30)
    other.edit(suspend=True)
    mended(cluster, replacements=1)
    assert [history.events[-1].type for history in cluster.histories.values()] == ["Replaced"]


def test_the_hold_outlives_the_check():
    cluster = lemon()
    cluster.delete()
    assert not cluster.taints()
    cluster.add_check("new", **QUIET)
    assert cluster.wait(minutes=1).taints() == {BAD: "RecurringFailures"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("old_node_stays", [False, True])
def test_a_machine_that_comes_back_under_a_new_name_has_its_history(old_node_stays):
    cluster = renamed(lemon(), old_node_stays=old_node_stays).wait(minutes=5)

    assert cluster.taints()[NEW_NAME] == "RecurringFailures" and asked(cluster).keys() == {NEW_NAME}
    assert len(cluster.histories) == 1 and history_of(cluster, NEW_NAME).failures == 3
    assert history_of(cluster, NEW_NAME).last(Happening.RETURNED).message == f"It was {BAD} before."


def test_a_new_name_does_not_reset_the_count_of_reboots():
    cluster = fleet(xid())
    cluster.reboot(BAD)
    renamed(cluster.wait(minutes=1), xid(NEW_NAME)).change(NEW_NAME, boot_id="7")
    assert asked(cluster.wait(minutes=2)) == {NEW_NAME: (REPLACE, "Replace")}


@pytest.mark.exhaustive
def test_a_new_node_starts_with_its_machine_s_open_failure_until_it_passes():
    cluster = renamed(fleet(slow_nic(1)))
    cluster.set_busy(NEW_NAME)
    assert cluster.wait(minutes=1).taints() == {NEW_NAME: "BusBandwidthLow"}
    cluster.set_busy()
    assert not cluster.wait(minutes=5).taints() and timeline(cluster, NEW_NAME)[-1] == "Passed"


@pytest.mark.exhaustive
def test_another_machine_under_the_old_name_inherits_nothing():
    cluster = lemon()
    cluster.override(BAD, replacements=1)
    cluster.join(1)
    assert not cluster.wait(minutes=1).taints() and cluster.verdicts[BAD] == "Healthy"


@pytest.mark.exhaustive
def test_a_history_ends_thirty_days_after_its_last_event():
    cluster = mended(fleet(xid(), nodes=4, **QUIET))
    assert cluster.wait(days=29).histories and not cluster.wait(days=2).histories


def test_a_flood_of_one_kind_of_event_displaces_no_request():
    history = MachineHistory(node_name=BAD).noting(Happening.REQUESTED, START)
    for minute in range(100):
        history = history.noting(Happening.FAILED, START + timedelta(minutes=minute))
    assert len(history.events) == MAX_EVENTS and history.events[0].type is Happening.REQUESTED


@pytest.mark.exhaustive
def test_a_full_store_drops_a_history_that_nothing_rests_on_and_no_other(monkeypatch):
    monkeypatch.setattr(machines, "MAX_MACHINES", 2)
    cluster = breaks(flaps(fleet(nodes=8, repair={"maxNodes": 8}, **QUIET), 1), xid(2))
    breaks(breaks(cluster, xid(3)), xid(4))
    assert (
        {history.node_name for history in cluster.histories.values()}
        == {gpu(2), gpu(3)}
        == asked(cluster).keys()
    )
    assert state_of(cluster, gpu(4)) == "NoHistory" and gpu(4) in cluster.taints()


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(4))
def test_kills_neither_lose_nor_repeat_a_reboot_or_a_failure(seed):
    cluster, rng = fleet(nodes=4), Random(seed)
    system = NodeHealthCheck(FakeNodes(cluster, cured=()), duration=0)
    cluster.set_faults(xid())
    cluster.request = "now"
    for _ in range(3000):
        cluster.tick(cluster.now + timedelta(minutes=1), crash=rng if rng.random() < 0.5 else None)
        system.reconcile(cluster.now)
        if asked(cluster).get(BAD, [None])[0] == REPLACE:
            break

    assert system.reboots == [BAD, BAD]
    assert timeline(cluster) == ["Failed", *["RepairRequested", "Rebooted"] * 2, "RepairRequested"]
