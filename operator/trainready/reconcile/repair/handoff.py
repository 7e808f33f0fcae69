"""Which nodes are handed to a repair system, within the budget and the daily limit."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from trainready.api.machine import MAX_MACHINES, Happening, MachineHistory
from trainready.api.open_findings import blames_node
from trainready.api.repair import LADDER, RepairProgress, RepairRequest, RepairState
from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.api.units import share_of, timestamp
from trainready.checks.cluster import Reports
from trainready.checks.pool import like_nodes
from trainready.facts.node import Node
from trainready.findings import Reason, RepairAction, one_line
from trainready.reconcile.remediation.budget import RemediationPlan
from trainready.reconcile.remediation.quarantine import MAX_MESSAGE_BYTES, Holds, hands_off
from trainready.reconcile.remediation.repair_marks import in_repair, labelled, upheld
from trainready.reconcile.repair.confirming import is_confirmed, is_current, is_only_held, lasted_at
from trainready.reconcile.repair.ladder import next_repair, replaceable_at
from trainready.reconcile.repair.machines import Machines
from trainready.reconcile.repair.witnesses import Witnesses
from trainready.reconcile.schedule import NEVER
from trainready.reconcile.state import State
from trainready.rules.common import counted

DAY = timedelta(days=1)
RESET_POLL = timedelta(minutes=5)
"""How often a node is probed while a reset is requested. Unlike a reboot, a reset changes no Node."""
_RETRY_HISTORY = timedelta(minutes=1)
_RETESTING = RepairState.RETESTING, "It may have been repaired, and waits for a test."
_CORDONED = RepairState.CORDONED, "The failure began under a cordon, so someone may be working on the node."

_Wait = tuple[RepairState, str]


@dataclass
class RepairPlan:
    requests: dict[str, RepairRequest | None] = field(default_factory=dict)
    """The request that each node is to have, for the nodes that this check has decided on."""
    reports: Reports = field(default_factory=dict)
    """The reports that change."""
    valid_until: datetime = NEVER


def _causes(report: ReportStatus) -> list[NodeFinding]:
    """The node's own failures that call for a repair."""
    own = (f for f in report.findings if f.stage and blames_node(f) and not f.by_threshold)
    return [found for found in own if found.action in LADDER]


def _cause(node: Node, report: ReportStatus) -> NodeFinding | None:
    """Of the failures with the best evidence, the one that calls for the strongest repair."""

    def weight(found: NodeFinding) -> tuple[int, ...]:
        evidence = 2 if is_confirmed(node, report, found) else is_current(node, report, found)
        return evidence, not is_only_held(report, found), LADDER.index(found.action)

    return max(_causes(report), key=weight, default=None)


class _Planner:
    def __init__(
        self, spec: CheckSpec, state: State, reports: Reports, machines: Machines, now: datetime
    ) -> None:
        self.spec, self.state, self.reports, self.machines, self.now = spec, state, reports, machines, now
        self.plan = RepairPlan()
        self.to_probe: dict[str, datetime] = {}
        self._granted = 0

    @cached_property
    def _limit(self) -> int:
        """A share is one of the nodes that any check may taint, since they all draw on one budget."""
        selectors = list(filter(None, self.state.checks.values()))
        others = sum(any(one.matches(node.labels) for one in selectors) for node in self.state.unselected)
        return share_of(self.spec.repair.max_nodes, len(self.state.nodes) + others, round_up=True)

    @cached_property
    def _in_repair(self) -> int:
        """A request that ends in this step still counts, as its write may fail."""
        return sum(map(in_repair, self.state.all_nodes))

    @cached_property
    def _today(self) -> dict[Reason | None, dict[str, datetime]]:
        """For each reason, the machines that a repair was requested for within a day, and when last."""
        asked: dict[Reason | None, dict[str, datetime]] = defaultdict(dict)
        for name, history in self.machines.items():
            for event in history.events:
                if event.type is Happening.REQUESTED and event.time > self.now - DAY:
                    asked[event.reason][name] = event.time
        return asked

    @cached_property
    def _witnesses(self) -> dict[str, Witnesses]:
        groups = like_nodes(self.state.nodes, self.reports)
        pools = ((names, Witnesses(self.state, self.reports, names, self.now)) for names in groups)
        return {name: pool for names, pool in pools for name in names}

    def _again_at(self, time: datetime) -> None:
        self.plan.valid_until = min(self.plan.valid_until, time)

    def _probe_at(self, name: str, time: datetime) -> None:
        if time <= self.now:
            self.to_probe[name] = time
        else:
            self._again_at(time)

    def _is_stale(self, node: Node, history: MachineHistory | None, cause: NodeFinding) -> bool:
        """Whether the node may have been repaired since the failure was last seen. If so, it is probed.

        A probe can be read after a reboot although it ran before, so the times count as well as the boot ID.
        """
        if cause.stage is Stage.HISTORY:
            return False
        reboot = history.last(Happening.REBOOTED) if history else None
        up_since = max(filter(None, (node.ready_since, reboot.time if reboot else None)), default=None)
        if up_since and cause.seen and cause.seen < up_since.replace(microsecond=0):
            self._probe_at(node.name, min(up_since, self.now).replace(microsecond=0))
            return True
        return not is_current(node, self.reports[node.name], cause)

    def _began_cordoned(self, node: Node) -> bool:
        """Whether the cordon came before the need for a repair. A later one only prepares for that."""
        before = self.reports[node.name].repair
        return node.cordoned and not node.repair and (before is None or before.state is RepairState.CORDONED)

    def _obstacle(
        self, node: Node, holds: Holds, cause: NodeFinding, action: RepairAction, machine: str | None
    ) -> _Wait | None:
        """What keeps a repair from being requested now."""
        state, hold = self.state, holds.get(self.state.check.name)
        ours = any(one.check == state.check.name and one.taint for one in node.holds)
        if not (hold and hold.active and ours and node.taint(state.operator.taints.unhealthy)):
            return RepairState.NOT_TAINTED, "The node does not have trainready's taint."
        if node.name in state.refusals:
            return RepairState.NOT_TAINTED, "The API server refuses changes to the node."
        if node.name in state.workloads or node.name in state.other_tests:
            return RepairState.NODE_BUSY, "A GPU pod still runs on the node, and trainready evicts none."
        if node.upgrading or node.being_removed:
            return RepairState.NODE_BUSY, "Another controller is upgrading, draining or deleting the node."
        if not self._witnesses[node.name].confirm(cause, self.to_probe):
            return RepairState.CONFIRMING, "Too few like nodes have been seen without this failure so far."
        if not is_confirmed(node, self.reports[node.name], cause):
            if lasted := lasted_at(node, cause):
                self._probe_at(node.name, lasted)
            return RepairState.CONFIRMING, "A probe of the node has yet to show that the failure lasts."
        if not self.machines.usable:
            self._again_at(self.now + _RETRY_HISTORY)
            return RepairState.NO_HISTORY, "No MachineHistory can be stored. Apply the CRDs and the RBAC."
        if machine is None:
            return RepairState.NO_HISTORY, f"The node is down, or {MAX_MACHINES} machines have a history."
        free = replaceable_at(self.machines[machine], node.boot_id, self.now)
        if action is RepairAction.REPLACE and free > self.now:
            self._again_at(free)
            return RepairState.NOT_REPLACED, "The same machine has come back from each replacement."
        today = self._today[cause.reason]
        if machine not in today and len(today) >= self._limit:
            free = sorted(today.values())[len(today) - self._limit] + DAY
            self._again_at(free)
            had = f"spec.repair.maxNodes allows {counted(self._limit, 'machine')} a day for {cause.reason}"
            return RepairState.DAILY_LIMIT, f"{had}. The next may follow at {timestamp(free)}."
        if not in_repair(node) and self._in_repair + self._granted >= self._limit:
            return RepairState.BUDGET_FULL, f"spec.repair.maxNodes allows {self._limit} in repair at once."
        return None

    def _request(self, node: Node, action: RepairAction, cause: NodeFinding, machine: str) -> RepairRequest:
        """A new request, which the history records before the node does."""
        history, now = self.machines[machine], self.now.replace(microsecond=0)
        last = history.events[-1] if history.events else None
        if last and (last.action, last.reason, last.boot_id) == (action, cause.reason, node.boot_id):
            history = history.without(last)  # It never reached the node, or was withdrawn.
        details = {"action": action, "reason": cause.reason, "boot_id": node.boot_id}
        self.machines[machine] = history.noting(Happening.REQUESTED, now, **details)
        self._today[cause.reason][machine] = now
        self._granted += not in_repair(node)
        goes_on = node.repair and action is not RepairAction.REPLACE
        return RepairRequest(
            check=self.state.check.name,
            message=one_line(cause.message, MAX_MESSAGE_BYTES),
            since=node.repair.since if node.repair and goes_on else now,
            machine=machine,
            **details,
        )

    def _is_moot(self, node: Node, request: RepairRequest) -> bool:
        """Whether the machine that it was about has got new GPUs, or is no longer this node."""
        history = self.machines.get(request.machine)
        serviced = history and history.last(Happening.SERVICED)
        return bool(
            history and (history.node_uid != node.uid or (serviced and serviced.time > request.since))
        )

    def decide(self, name: str, holds: Holds) -> RepairProgress | None:
        """Decides on the node's request, and returns what its report is to say."""
        spec, node, report = self.spec, self.state.nodes[name], self.reports[name]
        request = upheld(self.state, node, node.repair, holds)
        if request and request.check != self.state.check.name:
            return self._standing(report, request)
        self.plan.requests[name] = None
        hold, cause = holds.get(self.state.check.name), _cause(node, report)
        if hands_off(spec, node) or spec.repair.max_nodes in (0, "0%") or hold is None or hold.overruled:
            return None
        machine = self.machines.name_of(node)
        history = self.machines[machine] if machine else None
        if cause is None:
            return self._retesting(report)
        if request and (self._is_moot(node, request) or is_only_held(report, cause)):
            request = None
        action = next_repair(cause, history, request, self.now)
        # A repair system must see one request end before the next begins.
        retests = (node.repair and not request) or self._is_stale(node, history, cause)
        if request is None or action is not request.action:
            wait = _CORDONED if self._began_cordoned(node) else _RETESTING if retests else None
            wait = wait or self._obstacle(node, holds, cause, action, machine)
            if wait is None and machine:
                request = self._request(node, action, cause, machine)
            elif wait and request is None:
                done = self._retesting(report) if retests else None
                return done or self._progress(report, action, cause.reason, *wait)
        assert request
        if request.action is RepairAction.RESET_GPU and cause.seen:
            self._probe_at(name, cause.seen + RESET_POLL)
        labels = spec.repair.labels
        request = request.replace(paused=name in self.state.workloads)
        wanted = labels.replace_node if request.action is RepairAction.REPLACE else labels.reboot
        self.plan.requests[name] = request = labelled(node, request, wanted)
        return self._standing(report, request)

    def _progress(
        self, report: ReportStatus, action: RepairAction, reason: Reason, state: RepairState, message: str
    ) -> RepairProgress:
        old = report.repair
        since = old.since if old and old.state is state else self.now.replace(microsecond=0)
        return RepairProgress(action=action, reason=reason, state=state, since=since, message=message)

    def _standing(self, report: ReportStatus, request: RepairRequest) -> RepairProgress:
        if request.paused:
            message = "A GPU pod has started on the node, so the request is paused."
            return self._progress(report, request.action, request.reason, RepairState.NODE_BUSY, message)
        message = f"{request.condition} asks a repair system for it."
        progress = self._progress(report, request.action, request.reason, RepairState.REQUESTED, message)
        return progress.replace(since=request.since)

    def _retesting(self, report: ReportStatus) -> RepairProgress | None:
        """The progress of a node whose request has ended, while it waits for a test."""
        old = report.repair
        asked = old and old.state in (RepairState.REQUESTED, RepairState.RETESTING)
        if old is None or not asked or (not _causes(report) and any(f.fails for f in report.findings)):
            return None
        return self._progress(report, old.action, old.reason, *_RETESTING)


def plan_repairs(
    spec: CheckSpec,
    state: State,
    reports: Reports,
    remediation: RemediationPlan,
    machines: Machines,
    now: datetime,
) -> RepairPlan:
    """The plan for the selected nodes' `reports`. The node that has failed for longest is served first."""
    planner = _Planner(spec, state, reports, machines, now)
    names = [n for n, r in reports.items() if n in remediation.holds or r.repair or state.nodes[n].repair]
    changed = planner.plan.reports
    for name in sorted(names, key=lambda name: (reports[name].life.since or now, name)):
        progress = planner.decide(name, remediation.holds.get(name, {}))
        if progress != reports[name].repair:
            changed[name] = reports[name].replace(repair=progress)
    for name, since in planner.to_probe.items():
        report = changed.get(name, reports[name])
        if report.probe_wanted is None or report.probe_wanted < since:
            changed[name] = report.replace(probe_wanted=since)
    return planner.plan
