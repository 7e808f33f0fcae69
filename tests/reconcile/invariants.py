"""The promises that hold after every write, judged against what really ran on a fake cluster.

They read only what users can: nodes, verdicts, findings, conditions and exit codes.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from tests.reconcile.fake_cluster import KEYS
from tests.reconcile.repair.promises import RepairPromises
from trainready.api.names import OPT_OUT_LABEL
from trainready.api.units import seconds
from trainready.reconcile import actions
from trainready.views.check import CheckView
from trainready.views.collector import FleetCollector

LEAVING_GRACE = timedelta(minutes=5, seconds=-1)  # The API keeps whole seconds.
# A result is dated when its stage ends, and on the fake cluster each round of pods takes two seconds.
STAGE = timedelta(minutes=15)
HARMLESS = {"probe-garbled"}
_BY_THRESHOLDS = ("LinkSpeedLow", "BusBandwidthLow", "NodeBandwidthLow")


class Broken(AssertionError):
    """An invariant does not hold."""


@dataclass(frozen=True)
class Measurement:
    order: int
    time: datetime
    check: str
    nccl: bool
    machine: tuple
    """The Node object and its boot."""
    tests: tuple
    faults: frozenset
    """The kinds of fault that the node had."""


def tests_of(check):
    return repr(check.spec.template), check.spec.nccl.image, check.spec.nccl.group_size


class Invariants:
    """Watches a fake cluster, and raises `Broken` at the first breach."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.measurements, self.order = defaultdict(list), 0
        self.ever_faulty, self.behind_a_bad_switch = set(), set()
        self.our_taints, self.failed_at, self.left_at, self.edited_at = {}, {}, {}, defaultdict(int)
        self.ending, self.overruled, self.switch_ok_at = None, {}, 0
        self.repairs = RepairPromises(cluster, self.require)
        cluster.observers.append(self.ran)
        cluster.guards.append(self.before)

    def require(self, name, holds, detail):
        if not holds:
            raise Broken(f"{name}: {detail}")

    def tick(self):
        self.order += 1
        return self.order

    # What really happened

    def faults_of(self, name):
        return frozenset(f["kind"] for f in self.cluster.fleet["faults"] if f.get("node") == name) - HARMLESS

    def ran(self, check, task):
        for name in (name for name in task.nodes if name in self.cluster.nodes):
            node, faults = self.cluster.nodes[name], self.faults_of(name)
            machine = node.uid, node.boot_id
            self.measurements[name].append(
                Measurement(
                    self.tick(), self.cluster.now, check.name, task.is_job, machine, tests_of(check), faults
                )
            )
            self.ever_faulty |= {name} if faults else set()
        switches = [fault for fault in self.cluster.fleet["faults"] if "block" in fault]
        # Only a ring across blocks sees an uplink, and only a host probe a dead rail.
        if not any(fault["kind"] == ("uplink-slow" if task.is_job else "rail-down") for fault in switches):
            self.switch_ok_at = self.tick()
        for fault in switches:
            self.behind_a_bad_switch |= {
                n for n in self.cluster.nodes if self.cluster.block_of(n) == fault["block"]
            }

    def rejudged(self, check):
        self.edited_at[check.name] = self.tick()

    def since(self, name, order):
        return [one for one in self.measurements[name] if one.order > order]

    def nccl_results(self, check, name):
        """The node's NCCL tests that are fresh, of this boot, and of the check's present tests."""
        node, limit = self.cluster.nodes[name], timedelta(seconds=seconds(check.spec.max_age)) + STAGE
        now = check.name, True, (node.uid, node.boot_id), tests_of(check)
        return [
            one
            for one in self.measurements[name]
            if (one.check, one.nccl, one.machine, one.tests) == now and self.cluster.now - one.time < limit
        ]

    # The invariants

    def before(self, check, action):
        match action:
            case actions.NodePatch(node, taints):
                self.marks(check, node, taints)
            case actions.SaveReport(name, report) if name in self.cluster.nodes:
                self.failures_end_by_measurement(check, name, report)
                for found in report.findings:
                    blames = found.fails and found.scope == "Node" and not (found.shared or found.ambiguous)
                    self.require(
                        "sound", not blames or self.is_suspect(name, found.reason), f"{name} is blamed"
                    )
            case actions.SaveStatus(status):
                self.requests_are_answered_by_tests(check, status)
            case actions.Create(task) if task.holds_gpus:
                self.training_comes_first(task)

    def is_suspect(self, name, reason, key=KEYS.unhealthy):
        """With too few nodes up to show that its switch is down, a dead link is put on the node."""
        of_a_switch = key == KEYS.impaired or reason == "LinkDown"
        return name in self.ever_faulty or (of_a_switch and name in self.behind_a_bad_switch)

    def set_at(self, node, taint):
        """When the operator set this taint, or None if it is somebody else's."""
        order, ours = self.our_taints.get((node.uid, taint["key"]), (None, None))
        return order if taint == ours else None

    def marks(self, check, node, taints):
        for taint in (taint for taint in node.taints if taint not in taints):
            order = self.set_at(node, taint)
            self.require("others' marks", order, f"{taint} was changed on {node.name}")
            if order and not any(other["key"] in (KEYS.unhealthy, KEYS.impaired) for other in taints):
                stays = check is not self.ending and check.spec.node_selector.matches(node.labels)
                allowed = self.may_release(check, node, taint, order)
                self.require("release" if stays else "leaving", allowed, f"{node.name} lost {taint}")
        for taint in (taint for taint in taints if taint not in node.taints):
            orders = [self.set_at(node, old) for old in node.taints]
            self.our_taints[node.uid, taint["key"]] = min(filter(None, orders), default=self.tick()), taint
            self.require(
                "sound", self.is_suspect(node.name, taint["value"], taint["key"]), f"{node.name} got {taint}"
            )
            # Once another failure has brought the taint back, its value may name any that is open.
            overruled = self.overruled.get(node.name) == taint["value"] and not any(orders)
            self.require("overrule", not overruled, f"{node.name} got {taint}")

    def may_release(self, check, node, taint, tainted_at):
        spec, left_at = check.spec, self.left_at.get(node.name)
        if spec.remediation.mode == "Observe" or OPT_OUT_LABEL in node.labels:
            return True
        if taint["value"] in spec.severity:
            return True
        if self.edited_at[check.name] > tainted_at and taint["value"] in _BY_THRESHOLDS:
            return True
        if check is self.ending:
            others = (other.spec for other in self.cluster.checks.values() if other is not check)
            return not any(
                o.remediation.mode == "Taint" and o.node_selector.matches(node.labels) for o in others
            )
        if not spec.node_selector.matches(node.labels):
            return self.cluster.now - left_at >= LEAVING_GRACE
        if node.name in self.behind_a_bad_switch and taint["key"] == KEYS.impaired:
            return self.switch_ok_at > tainted_at
        if taint["value"] in ("RailDown", "RailSlow"):  # The same bad cable on a whole block looks like that.
            probes = self.since(node.name, tainted_at)
            return any(one.faults.isdisjoint({"link-down", "link-speed"}) for one in probes)
        return any(
            one.nccl and not one.faults & self.seen_by_nccl(check)
            for one in self.since(node.name, tainted_at)
        )

    def seen_by_nccl(self, check):
        return {"nic-slow"} if "GDROff" in check.spec.severity else {"nic-slow", "gdr-off"}

    def failures_end_by_measurement(self, check, name, report):
        """A node's own failure may become a Warning, but it goes only after that node was measured again."""
        old, key = check.reports.get(name), (check.name, name, report.node_uid)
        had = {f.reason for f in old.findings if f.fails and f.stage and f.scope == "Node"} if old else set()
        if old and old.node_uid == report.node_uid:
            for reason in had - {found.reason for found in report.findings} - {"RecurringFailures"}:
                at = self.failed_at[*key, reason]
                ended = self.since(name, at) or self.edited_at[check.name] > at
                shared = old.tests == report.tests and any(
                    f.shared for f in old.findings if f.reason == reason
                )
                self.require("remembered", ended, f"{name} lost {reason}{', once shared' * shared}")
        seen = {f.reason: f.seen for f in old.findings} if old else {}
        for found in report.findings:
            if seen.get(found.reason) != found.seen or (*key, found.reason) not in self.failed_at:
                last = [
                    one.order for one in self.measurements[name] if not found.seen or one.time <= found.seen
                ]
                fresh = found.run and check.status.run and found.run == check.status.run.id
                self.failed_at[*key, found.reason] = self.tick() if fresh else max(last, default=0)

    def requests_are_answered_by_tests(self, check, status):
        run = check.status.run
        if run and run.request and status.last_handled_request == run.request:
            before, check.status = check.status, status
            for name in (name for name in self.cluster.nodes if check.exit_code(name) == 0):
                tested = any(one.time >= run.start_time for one in self.measurements[name] if one.nccl)
                self.require("measured", tested, f"exit 0 for {name}")
            check.status = before

    def training_comes_first(self, task):
        held = (
            t
            for check in self.cluster.checks.values()
            for live in check.live.values()
            if (t := live.task).holds_gpus
        )
        taken = {name for other in held for name in other.nodes} | self.cluster.workloads.keys()
        self.require("training first", taken.isdisjoint(task.nodes), f"{task.nodes} are taken")

    def at_rest(self):
        """What the checks say once the operator has caught up."""
        cluster = self.cluster
        self.repairs.at_rest()
        for check in cluster.checks.values():
            selected = [
                n for n, node in cluster.nodes.items() if check.spec.node_selector.matches(node.labels)
            ]
            collector = FleetCollector(
                CheckView(check.name, check.generation, check.spec, check.status), KEYS, cluster.now
            )
            for name in selected:
                collector.add_node(cluster.nodes[name])
                if report := check.reports.get(name):
                    collector.add_report(name, report)
                    passes = [one for one in self.nccl_results(check, name) if "nic-slow" not in one.faults]
                    measured = report.verdict != "Healthy" or passes
                    self.require("measured", measured, f"{name} is Healthy")
            tested = sum(bool(self.nccl_results(check, name)) for name in selected)
            self.require("measured", collector.fleet().tested <= tested, "coverage is too high")
            if check.ready and check.ready[0] == "True" and check.spec.min_healthy != 0:
                ever = (one for ones in self.measurements.values() for one in ones if one.nccl)
                self.require("measured", any(one.check == check.name for one in ever), "Ready with no test")
            budget = check.spec.remediation.max_tainted
            nodes = {n.name for n in cluster.nodes.values() if any(self.set_at(n, t) for t in n.taints)}
            self.require("budget", len(nodes) <= budget, f"{sorted(nodes)} are tainted")
