"""RecurringFailures: a machine that keeps failing is held, although each failure clears."""

from collections import Counter
from datetime import datetime

from trainready.api.machine import KEPT_FOR, Happening, MachineHistory
from trainready.api.open_findings import as_node_finding
from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.findings import Reason, RepairAction, finding
from trainready.reconcile.health.results import amend, with_failures, with_results
from trainready.reconcile.repair.machines import WEEK

# A sound machine fails about once in 150 days. benchmarks/repair.py gives the odds of its meeting a limit.
LIMITS = ((3, WEEK), (5, KEPT_FOR))
_FIND_THE_CAUSE = (
    "Find the cause, which may be a cable, a setting or a driver, and then release the node. "
    "`trainready explain` shows its failures."
)


def why_recurring(history: MachineHistory, now: datetime) -> str | None:
    """What the machine has done to be held, if it has."""
    for limit, window in LIMITS:
        failures = history.counted(Happening.FAILED, now - window)
        if len(failures) >= limit:
            reasons = Counter(event.reason for event in failures).most_common(4)
            listed = ", ".join(f"{reason} ({count})" for reason, count in reasons)
            return f"The machine has failed {len(failures)} times in {window.days} days: {listed}."
    return None


def recurring_action(history: MachineHistory, now: datetime) -> RepairAction:
    """A machine is replaced only if the failures of its hardware alone reach a limit."""
    for limit, window in LIMITS:
        if sum(event.of_hardware for event in history.counted(Happening.FAILED, now - window)) >= limit:
            return RepairAction.REPLACE
    return RepairAction.INSPECT


def _finding(history: MachineHistory) -> NodeFinding:
    event = history.last(Happening.RECURRING)
    message = (event and event.message) or "The machine kept failing, and has not been serviced since."
    found = finding(Reason.RECURRING_FAILURES, message, node=history.node_name)
    if history.recurring_action is not RepairAction.REPLACE:
        found = found.replace(action=RepairAction.INSPECT, fix=_FIND_THE_CAUSE)
    return as_node_finding(found).replace(
        stage=Stage.HISTORY, since=history.recurring_since, seen=history.recurring_since, isolated=True
    )


def with_recurrence(
    spec: CheckSpec, report: ReportStatus, history: MachineHistory | None, now: datetime
) -> ReportStatus:
    """The report with the finding while the history holds its machine, and without it otherwise."""
    result = report.result(Stage.HISTORY)
    if history and history.recurring_since:
        if not (result and result.findings):
            return with_failures(spec, report, [_finding(history)], now)
        # A run notes each failure that it has not ruled out, and no test could rule out this one.
        return amend(spec, report, lambda f: f.replace(not_retested=None) if f.stage is Stage.HISTORY else f)
    if result is None:
        return report
    return with_results(spec, report.replace(results=tuple(r for r in report.results if r is not result)))
