"""A hypothesis state machine over a fleet that is busy, cordoned, renamed, edited and blinking."""

from dataclasses import replace
from datetime import timedelta
from itertools import count
from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.reconcile.fake_cluster import KEYS, PASSED, SELECTOR, FakeCluster, gpu
from tests.reconcile.invariants import Invariants
from tests.reconcile.repair.promises import LABEL
from tests.reconcile.templates import FROM_A_MAP, template
from trainready.api.names import OPT_OUT_LABEL

NODES, BUDGET = 7, 3
REPAIR = {"maxNodes": 1, "labels": {"Reboot": {LABEL: "reboot"}, "Replace": {LABEL: "replace"}}}
FAULTS = {
    "link-speed": {"rail": 2, "gbps": 100},
    "xid": {"code": 48},
    "nvlink-down": {},
    "gdr-off": {},
    "nic-slow": {"rail": 5, "factor": 0.5},
    "link-down": {"rail": 4},
    "probe-garbled": {},
}
SWITCH_FAULTS = [
    [],
    [{"kind": "rail-down", "block": "block-0", "rail": 1}],
    [{"kind": "uplink-slow", "block": "block-0", "factor": 0.4}],
]
CONFIG_MAPS = [{}, {"NCCL_NET_GDR_LEVEL": "LOC"}, {"NCCL_P2P_DISABLE": "1"}, {"NCCL_BUFFSIZE": "65536"}]
SOUND = {"suspend": False, "severity": {}, "thresholds": {}}
EDITS = [
    {"suspend": True},
    {"fabric": {"uplinkPercent": 90}},
    {"nccl": {"groupSize": 2}},
    {"nccl": {"timeout": "5m"}},
    {"template": template(**FROM_A_MAP)},
    {"template": None},
    {"remediation": {"maxTainted": BUDGET, "mode": "Observe"}},
    {"remediation": {"maxTainted": BUDGET, "onDelete": "Retain"}},
    {"severity": {"LinkSpeedLow": "Ignore", "GDROff": "Warning"}},
    {"thresholds": {"linkSpeed": "400GB/s"}},
    {"thresholds": {"busBandwidth": "330GB/s", "nodeBusBandwidth": "500GB/s"}},
    SOUND,
]

numbers = st.integers(0, NODES - 1)
kinds = st.sampled_from(list(FAULTS))
pauses = st.sampled_from([0.1, 0, 1, 9])
"""Hours for which the operator works after an event. With 0 the next event finds it unaware of this one."""


def fault(kind, number):
    return {"kind": kind, "node": gpu(number), **FAULTS[kind]}


class RandomFleet(RuleBasedStateMachine):
    cluster, had_two_checks = None, False

    @initialize(per_block=st.sampled_from([16, 3]), busy=st.sets(numbers), templated=st.booleans())
    def start(self, per_block, busy, templated):
        self.fields = {
            "hostProbe": {"interval": "48h"},
            "maxAge": "240h",
            "remediation": {"maxTainted": BUDGET},
            "repair": REPAIR,
            "template": template(**FROM_A_MAP) if templated else None,
        }
        self.cluster = self.check = FakeCluster(NODES, per_block=per_block, **self.fields)
        self.cluster.set_busy(*map(gpu, busy))
        self.promises, self.names = Invariants(self.cluster), count()

    def pause(self, hours):
        if hours:
            self.cluster.wait(hours=hours)
            self.promises.at_rest()

    def node(self, number):
        return self.cluster.nodes[gpu(number)]

    def repair(self, names):
        """A hardware XID lasts until the next boot."""
        faults = self.cluster.fleet["faults"]
        self.promises.overruled.clear()
        self.cluster.set_faults(*(known for known in faults if known.get("node") not in names))
        for known in faults:
            if known["kind"] == "xid" and known["node"] in names:
                self.cluster.reboot(known["node"])

    # Hardware

    @rule(kind=kinds, first=numbers, nodes=st.sampled_from([1, 1, 4]), hours=pauses)
    def something_breaks(self, kind, first, nodes, hours):
        broken = [(first + step) % NODES for step in range(nodes)]
        self.repair([gpu(number) for number in broken])
        self.cluster.set_faults(*self.cluster.fleet["faults"], *(fault(kind, number) for number in broken))
        self.a_run_is_requested((), hours)

    @rule(which=numbers, reboot=st.booleans(), hours=pauses)
    def something_is_repaired(self, which, reboot, hours):
        faulty = [known["node"] for known in self.cluster.fleet["faults"] if "node" in known] or [gpu(which)]
        self.repair([name := faulty[which % len(faulty)]])
        if reboot:
            self.cluster.reboot(name)
        self.pause(hours)

    @rule(faults=st.sampled_from(SWITCH_FAULTS), hours=pauses)
    def a_switch_fails_or_recovers(self, faults, hours):
        if self.cluster.fleet["nodesPerBlock"] < NODES:
            own = [known for known in self.cluster.fleet["faults"] if "node" in known]
            self.cluster.set_faults(*own, *faults)
            self.a_run_is_requested((), hours)

    @rule(first=numbers, nodes=st.sampled_from([1, 2]), reason=st.sampled_from(["xid", "nvlink-down"]))
    def gpus_fail_unannounced(self, first, nodes, reason):
        for number in range(first, first + nodes):
            self.repair([gpu(number % NODES)])
            self.cluster.set_faults(*self.cluster.fleet["faults"], fault(reason, number % NODES))
            self.a_run_is_requested({number % NODES}, 0.06)  # Some failures must last three minutes.

    # Other people and tools

    @rule(
        outcomes=st.lists(st.sampled_from(["cured", "in vain", "in vain", "ignored"]), max_size=4),
        crash=st.integers(0, 99),
    )
    def a_repair_system_works(self, outcomes, crash):
        """It removes the label and reboots, while the operator is killed again and again."""
        rng = Random(crash)
        for outcome in outcomes:
            for name in sorted(self.promises.repairs.in_repair()):
                self.cluster.label(name, LABEL, None)
                if outcome == "cured":
                    self.repair([name])
                if outcome != "ignored":
                    self.cluster.reboot(name)
            for _ in range(30):
                self.cluster.tick(
                    self.cluster.now + timedelta(minutes=1), rng if rng.random() < 0.3 else None
                )
            self.pause(0.01)

    @rule(busy=st.sets(numbers), inverted=st.booleans(), hours=pauses)
    def jobs_start_and_end(self, busy, inverted, hours):
        self.cluster.set_busy(*map(gpu, set(range(NODES)) - busy if inverted else busy))
        self.pause(hours)

    @rule(number=numbers, ready=st.sampled_from([True, True, False]), cordoned=st.booleans(), hours=pauses)
    def a_node_changes_state(self, number, ready, cordoned, hours):
        self.cluster.change(gpu(number), ready_since=self.cluster.now if ready else None, cordoned=cordoned)
        self.pause(hours)

    @rule(number=numbers, seconds=st.sampled_from([3, 400]))
    def a_label_blinks(self, number, seconds):
        if seconds > 300:
            self.promises.overruled.clear()
        self.promises.left_at.setdefault(gpu(number), self.cluster.now)
        self.cluster.label(gpu(number), SELECTOR, "false")
        self.cluster.wait(seconds=seconds).label(gpu(number), SELECTOR, "true")
        self.cluster.tick(self.cluster.now)
        self.pause(0.001)
        del self.promises.left_at[gpu(number)]

    @rule(number=numbers, key=st.sampled_from([KEYS.unhealthy, "example.com/maintenance"]), hours=pauses)
    def a_person_taints(self, number, key, hours):
        self.cluster.taint(gpu(number), key, "RMA-1234")
        self.pause(hours)

    @rule(number=numbers, act=st.sampled_from(["untaint", "replace", "opt out"]), hours=pauses)
    def a_person_meddles(self, number, act, hours):
        ours = [
            taint["value"]
            for taint in self.node(number).taints
            if self.promises.set_at(self.node(number), taint)
        ]
        self.promises.overruled.pop(gpu(number), None)
        if act == "untaint" and ours and self.check.request == self.check.status.last_handled_request:
            self.promises.overruled[gpu(number)] = ours[0]
        if act == "opt out":
            self.cluster.label(gpu(number), OPT_OUT_LABEL, "true")
        elif act == "replace":
            self.cluster.join(number, boot_id=self.node(number).boot_id)  # The machine goes on running.
        else:
            self.cluster.untaint(gpu(number))
        self.pause(hours)

    # The check

    @rule(chosen=st.sets(numbers, max_size=2), hours=pauses)
    def a_run_is_requested(self, chosen, hours):
        self.promises.overruled.clear()
        self.check.request = f"{next(self.names)} nodes={','.join(map(gpu, chosen))}"
        self.pause(hours)

    @rule(change=st.sampled_from(EDITS), hours=pauses)
    def the_spec_is_edited(self, change, hours):
        self.fields |= change
        self.promises.overruled.clear()
        self.check.edit(**change)
        if change.keys() & {"severity", "thresholds"}:
            self.promises.rejudged(self.check)
        self.pause(hours)

    @rule(variables=st.sampled_from(CONFIG_MAPS), hours=pauses)
    def the_config_map_is_edited(self, variables, hours):
        self.pause(0.001)
        self.cluster.config_maps["nccl"] = variables
        self.a_run_is_requested((), hours)

    @precondition(lambda self: not self.had_two_checks)
    @rule(hours=pauses)
    def another_check_works_for_a_while(self, hours):
        """It draws on the same budgets. This takes long, so it happens once."""
        self.had_two_checks = True
        other = self.cluster.add_check(f"check-{next(self.names)}", **self.fields)
        self.gpus_fail_unannounced(0, 2, "xid")
        self.a_repair_system_works(["in vain"], 0)
        self.pause(hours)
        self.promises.ending = other
        other.delete()

    @rule(overlap=pauses, hours=pauses)
    def the_check_is_renamed(self, overlap, hours):
        old, self.check = self.check, self.cluster.add_check(f"check-{next(self.names)}", **self.fields)
        self.pause(overlap)
        self.promises.ending = old
        old.delete()
        self.pause(hours)

    # The operator

    @rule(steps=st.integers(1, 30), crash=st.none() | st.integers(0, 99), pods_deleted=st.booleans())
    def the_operator_works_a_little(self, steps, crash, pods_deleted):
        for _ in range(steps):
            self.cluster.tick(self.cluster.now + timedelta(hours=6))
        self.check.step(crash=None if crash is None else Random(crash))
        if pods_deleted:
            self.check.live = {name: replace(live, gone=True) for name, live in self.check.live.items()}

    # The end

    def make_sound(self):
        cluster = self.cluster
        self.repair(list(cluster.nodes))
        cluster.set_faults()
        cluster.config_maps.clear()
        self.promises.repairs.forget()  # Only a person ends RecurringFailures.
        self.the_spec_is_edited(SOUND, 0)
        for name, node in cluster.nodes.items():
            taints = tuple(taint for taint in node.taints if taint["value"] != "RMA-1234")
            cluster.change(name, ready_since=node.ready_since or cluster.now, cordoned=False, taints=taints)

    def opens(self, why):
        self.promises.require("opens", self.check.ready == PASSED, f"{why}: {self.check.message}")

    def teardown(self):
        """Once all is repaired, every taint goes and the gate opens, with no command, and stays open."""
        if self.cluster is None:
            return  # Hypothesis also tears down a machine that it never started.
        cluster = self.cluster
        self.make_sound()
        cluster.set_busy()
        # One node that stays broken keeps no other tainted.
        self.something_breaks("xid", 0, 1, 27)
        others = [node for node in cluster.nodes.values() if node.name != gpu(0)]
        self.promises.require("opens", not any(node.taints for node in others), "a repaired node is tainted")
        self.make_sound()
        self.pause(27)
        self.opens("after the repairs")
        assert set(self.check.verdicts.values()) == {"Healthy"} and not self.check.live
        assert not any(node.taints or node.held_by or node.repair for node in cluster.nodes.values())

        cluster.set_busy(*cluster.nodes)
        cluster.watchers.append(lambda _: self.opens("in a three-week job"))
        self.pause(21 * 24)
        cluster.watchers.clear()

        cluster.set_busy()
        for name in list(cluster.nodes):
            cluster.remove(name)
        self.the_spec_is_edited({"minHealthy": 0, "nccl": {"image": "example/other"}}, 1)
        self.opens("with an empty pool")
        cluster.join(0)
        self.pause(0.1)
        self.opens("after a scale-up")
        assert self.check.verdicts == {gpu(0): "Healthy"}
