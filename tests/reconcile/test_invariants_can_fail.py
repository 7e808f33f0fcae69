"""The invariants are worth only what they can catch, so they must find faults put into the operator."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.reconcile.fake_cluster import KEYS, gpu
from tests.reconcile.invariants import Broken
from tests.reconcile.random_fleet import RandomFleet
from trainready import reconcile
from trainready.api.report import NodeState
from trainready.reconcile.actions import NodePatch, SaveReport
from trainready.reconcile.health.lifecycle import TRANSITIONS, Event
from trainready.reconcile.repair import handoff, ladder


def alter_actions(monkeypatch, change):
    real = reconcile.step

    def step(spec, state, now):
        decision = real(spec, state, now)
        return replace(
            decision, phases=[[change(state, action) for action in phase] for phase in decision.phases]
        )

    monkeypatch.setattr(reconcile, "step", step)


def release_without_a_test(monkeypatch):
    monkeypatch.setitem(TRANSITIONS, Event.CLEARED, {NodeState.FAILED: NodeState.PASSED})


def forget_a_busy_node_s_failures(monkeypatch):
    def change(state, action):
        if isinstance(action, SaveReport) and action.node in state.workloads:
            results = tuple(result.replace(findings=()) for result in action.status.results)
            return replace(action, status=action.status.replace(findings=(), results=results))
        return action

    alter_actions(monkeypatch, change)


def overwrite_others_taints(monkeypatch):
    def change(state, action):
        if isinstance(action, NodePatch):
            return replace(action, taints=tuple(t for t in action.taints if t.get("value") != "RMA-1234"))
        return action

    alter_actions(monkeypatch, change)


def count_no_other_node_in_repair(monkeypatch):
    monkeypatch.setattr(handoff._Planner, "_in_repair", 0)


def forget_the_day_s_repairs(monkeypatch):
    monkeypatch.setattr(handoff, "DAY", timedelta(0))


def never_escalate(monkeypatch):
    monkeypatch.setattr(ladder, "MAX_REBOOTS", 99)


def a_night_of_reboots():
    fleet = RandomFleet()
    fleet.start(per_block=16, busy=set(), templated=False)
    fleet.gpus_fail_unannounced(1, nodes=2, reason="xid")
    fleet.gpus_fail_unannounced(4, nodes=1, reason="nvlink-down")
    fleet.a_repair_system_works(["cured", "in vain", "in vain", "in vain"], crash=0)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fault", "breach"),
    [
        (count_no_other_node_in_repair, "repair budget: "),
        (forget_the_day_s_repairs, "daily limit: "),
        (never_escalate, "reboot loop: "),
    ],
)
def test_a_promise_about_repair_catches_the_fault(fault, breach, monkeypatch):
    a_night_of_reboots()
    fault(monkeypatch)
    with pytest.raises(Broken, match=breach):
        a_night_of_reboots()


def a_repair_under_a_job():
    fleet = RandomFleet()
    fleet.start(per_block=16, busy=set(), templated=False)
    fleet.cluster.taint(gpu(2), KEYS.unhealthy, "RMA-1234")
    fleet.something_breaks("link-speed", first=1, nodes=1, hours=0.1)
    fleet.jobs_start_and_end({1}, inverted=False, hours=0.1)
    fleet.something_is_repaired(0, reboot=False, hours=1)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fault", "breach"),
    [
        (release_without_a_test, "release: "),
        (forget_a_busy_node_s_failures, "remembered: "),
        (overwrite_others_taints, "others' marks: .*RMA-1234"),
    ],
)
def test_an_invariant_catches_the_fault(fault, breach, monkeypatch):
    a_repair_under_a_job()
    fault(monkeypatch)
    with pytest.raises(Broken, match=breach):
        a_repair_under_a_job()
