"""Keeping each machine's history: its failures, the repairs that are noticed, and its passes.

Each event follows from the stored history, the report and the node as they are now, and never from a change
that was seen. So a restart between two writes neither loses an event nor counts one twice.
"""

from dataclasses import dataclass
from datetime import datetime

from trainready.api.machine import Happening, MachineHistory, Outage
from trainready.api.open_findings import blames_node, is_failure
from trainready.api.report import NodeFinding, NodeState, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.checks.cluster import Reports
from trainready.checks.registry import FIRST
from trainready.facts.node import Node
from trainready.facts.same_machine import parts_changed, same_machine
from trainready.findings import Reason, one_line
from trainready.reconcile.health.lifecycle import repaired, retest_now
from trainready.reconcile.health.results import amend, inherit
from trainready.reconcile.remediation.quarantine import brief, holds_on
from trainready.reconcile.repair.confirming import is_confirmed, is_current, is_of_hardware
from trainready.reconcile.repair.machines import Machines
from trainready.reconcile.repair.recurring import recurring_action, why_recurring, with_recurrence
from trainready.reconcile.state import State

MAX_MESSAGE_BYTES = 160
MAX_CARRIED = 2


def own_failures(report: ReportStatus) -> list[NodeFinding]:
    """The failures that tests have put on the machine itself. A threshold shows only what a user expects."""
    return [
        f
        for f in report.findings
        if f.stage and f.stage is not Stage.HISTORY and blames_node(f) and not f.by_threshold
    ]


@dataclass
class _Machine:
    """One selected node, while its history and its report are brought up to date."""

    spec: CheckSpec
    state: State
    machines: Machines
    node: Node
    report: ReportStatus
    now: datetime

    @property
    def _recurrence(self) -> str:
        return self.spec.severity.get(Reason.RECURRING_FAILURES, "Failure")

    def identify(self) -> str | None:
        """The name of its history, after any change of hardware or of name."""
        machines, gpus, probe = self.machines, self.report.gpu_ids, self.report.measurement(FIRST.name)
        name = machines.name_of(self.node)
        if probe is None or probe.boot_id != self.node.boot_id:
            return name
        if name and machines[name].boot_id != self.node.boot_id and parts_changed(machines[name].gpus, gpus):
            name = self._new_hardware(name)
        if name is None and (name := machines.recognised(self.node, gpus)):
            self._returned(name)
        if name and set(gpus) > set(machines[name].gpus):
            machines[name] = machines[name].replace(gpus=gpus)
        return name

    def _new_hardware(self, name: str) -> str | None:
        history, gpus = self.machines[name].replace(boot_id=self.node.boot_id), self.report.gpu_ids
        if self.report.life.cause:
            self.report = repaired(self.report, self.now, new_parts=True)
        if same_machine(history.gpus, gpus):
            self.machines[name] = self._serviced(history)
            return name
        message = "Another machine has taken over its Node."
        history = history.noting(Happening.REPLACED, self.now, message=message)
        self.machines[name] = history.replace(node_uid=None)

        def of_the_new_machine(found: NodeFinding) -> NodeFinding | None:
            if is_current(self.node, self.report, found):
                return found.replace(since=found.seen)
            return None if blames_node(found) else found

        self.report = amend(self.spec, self.report, of_the_new_machine)
        return None

    def _serviced(self, history: MachineHistory) -> MachineHistory:
        gpus = self.report.gpu_ids
        message = one_line(f"It has new GPUs: {', '.join(g for g in gpus if g not in history.gpus)}", 200)
        history = history.noting(Happening.SERVICED, self.now, message=message)
        return history.replace(gpus=gpus, recurring_since=None)

    def _returned(self, name: str) -> None:
        """Gives the node its machine's history, and the failures after which that has yet to pass."""
        before = self.machines[name].node_name
        self.machines.attach(name, self.node)
        message = "It came back as a new Node." if before == self.node.name else f"It was {before} before."
        history = self.machines[name].noting(Happening.RETURNED, self.now, message=message)
        if parts_changed(history.gpus, self.report.gpu_ids):
            history = self._serviced(history)
        self.machines[name] = history
        carried = history.outage.findings if history.outage else ()
        if carried and self.report.life.state is not NodeState.PASSED:
            findings = [found.replace(node=self.node.name) for found in carried]
            self.report = retest_now(inherit(self.spec, self.report, findings, self.now), self.now)

    def failed(self, name: str | None) -> str | None:
        """Opens an outage if the node has a failure of its own. Returns the name of its history."""
        causes = [f for f in own_failures(self.report) if is_current(self.node, self.report, f)]
        # A Node that is down may be the leftover of a machine that runs under another name by now.
        if not causes or self.node.ready_since is None:
            return name
        name = name or self.machines.begin(self.node, self.report.gpu_ids)
        if name is None or (history := self.machines[name]).outage:
            return name
        ended, cause = history.last(Happening.PASSED), causes[0]
        if ended and cause.since and cause.since < ended.time:
            history = history.without(ended)  # Another check passed it, and this one never did.
        else:
            message = one_line(cause.message, MAX_MESSAGE_BYTES)
            details = {"reason": cause.reason, "message": message, "cordoned": self.node.cordoned}
            history = history.noting(Happening.FAILED, self.now, **details)
        outage = Outage(check=self.state.check.name, boot_id=self.node.boot_id)
        self.machines[name] = history.replace(outage=outage)
        return name

    def followed(self, history: MachineHistory) -> MachineHistory:
        """The history with what has become of its outage."""
        history, outage = self._released(history), history.outage
        if outage is None and history.recurring_since and self._recurrence == "Failure":
            outage = Outage(check=self.state.check.name, boot_id=self.node.boot_id)  # It was a Warning.
        if outage is None:
            return history
        if outage.boot_id != self.node.boot_id:
            if history.events and history.events[-1].type is Happening.REBOOTED:
                history = history.without(history.events[-1])
            history = history.noting(Happening.REBOOTED, self.now)
            outage = outage.replace(boot_id=self.node.boot_id)
            self.report = repaired(self.report, self.now) if self.report.life.cause else self.report
        if not self._follows(outage):
            return history.replace(outage=outage)
        outage = outage.replace(check=self.state.check.name)
        if causes := own_failures(self.report):
            overruled = any(hold.overruled for hold in self.node.holds)
            carried = () if overruled else brief(causes[:MAX_CARRIED])
            # Every retest has other figures, which are not worth a write.
            if [f.identity for f in carried] != [f.identity for f in outage.findings]:
                outage = outage.replace(findings=carried)
            return self._confirmed(history, causes).replace(outage=outage)
        return self._cleared(history.replace(outage=outage.replace(findings=())))

    def _confirmed(self, history: MachineHistory, causes: list[NodeFinding]) -> MachineHistory:
        """The history in which the open failure is the hardware's, once a test has shown that."""
        failure = history.last(Happening.FAILED)
        shown = any(is_of_hardware(f) and is_confirmed(self.node, self.report, f) for f in causes)
        if failure is None or failure.of_hardware or not shown:
            return history
        return history.with_events(
            tuple(event.replace(of_hardware=True) if event is failure else event for event in history.events)
        )

    def _follows(self, outage: Outage) -> bool:
        """Whether this check decides when the outage ends. It takes over from one that has left the node."""
        if outage.check == self.state.check.name or outage.check not in self.state.checks:
            return True
        selector = self.state.checks[outage.check]
        return selector is not None and not selector.matches(self.node.labels)

    def _released(self, history: MachineHistory) -> MachineHistory:
        """The history after a person has removed the taint of RecurringFailures."""
        if since := history.recurring_since:
            for hold in holds_on(self.node, self.state.operator.taints, self.now).values():
                named = {hold.reason, *(found.reason for found in hold.findings)}
                if hold.overruled and hold.overruled >= since and Reason.RECURRING_FAILURES in named:
                    return history.noting(Happening.RELEASED, self.now).replace(recurring_since=None)
        return history

    def _cleared(self, history: MachineHistory) -> MachineHistory:
        """The history of a machine in an outage that has no failure of its own left."""
        report, failure = self.report, history.last(Happening.FAILED)
        if history.recurring_since is None and failure and self._was_not_its_own(history, failure.reason):
            return history.without(failure).replace(outage=None)
        if any(is_failure(f) and not blames_node(f) for f in report.findings):
            return history  # What is left decides whose fault it was.
        last = history.events[-1] if history.events else None
        if last and last.type is Happening.REQUESTED and last.reason is not Reason.RECURRING_FAILURES:
            history = history.noting(Happening.RESET, self.now, message="The fault cleared without a reboot.")
        if (
            history.recurring_since is None
            and self._recurrence != "Ignore"
            and (why := why_recurring(history, self.now))
        ):
            history = history.noting(Happening.RECURRING, self.now, message=why)
            history = history.replace(
                recurring_since=self.now.replace(microsecond=0),
                recurring_action=recurring_action(history, self.now),
            )
        return history

    def _was_not_its_own(self, history: MachineHistory, reason: Reason | None) -> bool:
        """Whether the failure has turned out to be shared, or a switch's, or was withdrawn by an edit."""
        report = self.report
        if reason and self.spec.severity.get(reason, "Failure") != "Failure":
            return True
        if any(found.is_common and found.stage for found in report.findings):
            return history.last(Happening.FAILED, Happening.REQUESTED) is history.last(Happening.FAILED)
        return False


def note_passes(state: State, machines: Machines, reports: Reports, now: datetime) -> None:
    """Ends the outages that this check follows, of the nodes that it has just judged to have passed."""
    for name, history in list(machines.items()):
        report = reports.get(history.node_name)
        ours = history.outage and history.outage.check == state.check.name
        passed = report and report.life.state in (NodeState.PASSED, NodeState.PROBE_ONLY)
        if ours and report and passed and report.node_uid == history.node_uid:
            machines[name] = history.noting(Happening.PASSED, now).replace(outage=None)


def remember(spec: CheckSpec, state: State, machines: Machines, reports: Reports, now: datetime) -> Reports:
    """Brings `machines` up to date with the selected nodes' reports, and returns the reports that change."""
    changed = {}
    for name, report in reports.items() if machines.usable else ():
        node = state.nodes[name]
        known = machines.name_of(node) or machines.recognised(node, report.gpu_ids)
        if not (known or report.findings or report.life.cause):
            continue
        machine = _Machine(spec, state, machines, node, report, now)
        if key := machine.failed(machine.identify()):
            machines[key] = machine.followed(machines[key])
        changed[name] = with_recurrence(spec, machine.report, machines[key] if key else None, now)
    return changed
