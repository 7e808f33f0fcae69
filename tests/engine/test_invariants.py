"""Whatever happens, in whatever order, and wherever the operator is killed."""

import os
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.engine.paper import KEYS, START, Paper, gpu
from trainready.engine import actions

NODES, BUDGET = 7, 2
FOREIGN = {"key": "example.com/maintenance", "effect": "PreferNoSchedule"}
FAULTS = {
    "link-speed": {"rail": 2, "gbps": 100},
    "link-down": {"rail": 4},
    "gdr-off": {},
    "nic-slow": {"rail": 5, "factor": 0.5},
    "probe-garbled": {},
}

numbers = st.integers(0, NODES - 1)


def fault(kind, number):
    return {"kind": kind, "node": gpu(number), **FAULTS[kind]}


@pytest.mark.parametrize("seed", range(12))
def test_crashes_change_no_verdict_and_repeat_no_test(seed):
    def paper():
        faults = [fault("link-speed", 1), fault("gdr-off", 4), fault("nic-slow", 6)]
        return Paper(
            12, faults, per_block=6, nccl={"groupSize": 4}, minHealthy=1, remediation={"maxTainted": 3}
        )

    calm, crashing, rng = paper().wait(seconds=0), paper(), Random(seed)
    while crashing.status.last_run is None:
        crashing.tick(crashing.now, crash=rng if rng.random() < 0.4 else None)
        assert crashing.taints().items() <= calm.taints().items()

    assert (crashing.verdicts, crashing.taints(), crashing.ready) == (
        calm.verdicts,
        calm.taints(),
        calm.ready,
    )
    assert len(calm.taints()) == 3 and not crashing.live
    assert set(crashing.finished.values()) == {1}


class AMonth(RuleBasedStateMachine):
    """Faults come and go, jobs start and end, people meddle and the operator crashes."""

    @initialize(per_block=st.sampled_from([3, 16]), group=st.sampled_from([2, 4, 8]))
    def start(self, per_block, group):
        self.paper = Paper(
            NODES,
            per_block=per_block,
            hostProbe={"interval": "18h"},
            maxAge="120h",
            nccl={"groupSize": group},
            remediation={"maxTainted": BUDGET},
        )
        self.paper.change(gpu(0), taints=(FOREIGN,))
        self.ever_faulty = set()
        self.paper.watchers.append(self.holds_after)

    def holds_after(self, action):
        paper = self.paper
        if isinstance(action, actions.Mark):
            assert paper.taints().keys() <= self.ever_faulty
            assert len(paper.taints() | paper.taints(KEYS.impaired)) <= BUDGET
            assert FOREIGN in paper.nodes[gpu(0)].taints
        if isinstance(action, actions.Create) and action.task.holds_gpus:
            held = [name for live in paper.live.values() if live.task.holds_gpus for name in live.task.nodes]
            assert len(held) == len(set(held))
            assert all(paper.state().idle(name, paper.now) for name in action.task.nodes)
        if isinstance(action, actions.SaveReport) and action.status.verdict == "Unhealthy":
            assert action.node in self.ever_faulty

    @rule(kind=st.sampled_from(sorted(FAULTS)), number=numbers)
    def something_breaks(self, kind, number):
        others = [known for known in self.paper.fleet["faults"] if known["node"] != gpu(number)]
        self.paper.set_faults(*others, fault(kind, number))
        if kind != "probe-garbled":
            self.ever_faulty.add(gpu(number))

    @rule(number=numbers, reboot=st.booleans())
    def something_is_repaired(self, number, reboot):
        self.paper.set_faults(
            *(known for known in self.paper.fleet["faults"] if known["node"] != gpu(number))
        )
        if reboot:
            self.paper.reboot(gpu(number))

    @rule(busy=st.sets(numbers))
    def jobs_start_and_end(self, busy):
        self.paper.set_busy(*map(gpu, busy))

    @rule(number=numbers, ready=st.booleans(), cordoned=st.booleans())
    def a_node_changes_state(self, number, ready, cordoned):
        self.paper.change(gpu(number), ready_since=self.paper.now if ready else None, cordoned=cordoned)

    @rule(number=st.integers(1, NODES - 1), replaced=st.booleans())
    def a_person_meddles(self, number, replaced):
        self.paper.join(number) if replaced else self.paper.untaint(gpu(number))

    @rule(chosen=st.sets(numbers, max_size=2))
    def a_run_is_requested(self, chosen):
        self.paper.request = f"{self.paper.now} nodes={','.join(map(gpu, chosen))}"

    @rule(change=st.sampled_from([{"suspend": True}, {"suspend": False}, {"fabric": {"uplinkPercent": 90}}]))
    def the_spec_is_edited(self, change):
        self.paper.edit(**change)

    @rule()
    def our_pods_are_deleted(self):
        self.paper.live = {name: replace(live, gone=True) for name, live in self.paper.live.items()}

    @rule(steps=st.integers(1, 30), crash=st.none() | st.integers(0, 99))
    def the_operator_works_a_little(self, steps, crash):
        for _ in range(steps):
            self.paper.tick(self.paper.now + timedelta(hours=6))
        self.paper.step(crash=None if crash is None else Random(crash))

    @rule(hours=st.sampled_from([0.1, 1, 9]))
    def time_passes(self, hours):
        assert not self.paper.wait(hours=hours).live

    def teardown(self):
        """Once every fault is repaired, every taint goes and Ready returns, with no command."""
        if not hasattr(self, "paper"):
            return
        paper = self.paper
        paper.set_faults()
        paper.set_busy()
        paper.edit(suspend=False)
        for name in paper.nodes:
            paper.change(name, ready_since=paper.now, cordoned=False)
        for until in (paper.now + timedelta(hours=27), START + timedelta(days=31)):
            paper.wait(seconds=max(0, (until - paper.now).total_seconds()))
            assert paper.ready == ("True", "Passed") and set(paper.verdicts.values()) == {"Healthy"}
            assert not paper.live and not any(node.held_by for node in paper.nodes.values())
            assert paper.taints() == paper.taints(KEYS.impaired) == {}


TestAMonth = AMonth.TestCase
TestAMonth.settings = settings(
    max_examples=int(os.environ.get("TRAINREADY_MONTHS", "4")),
    stateful_step_count=40,
    derandomize="TRAINREADY_MONTHS" not in os.environ,
)
