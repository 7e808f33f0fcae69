"""RecurringFailures: a machine that keeps failing is held, although each failure clears."""

from collections import Counter
from datetime import datetime

from trainready.api.machine import KEPT_FOR, Happening, MachineHistory
from trainready.api.open_findings import as_node_finding
from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.findings import Reason, finding
from trainready.reconcile.health.results import with_failures, with_results
from trainready.reconcile.repair.machines import WEEK

SOURCE = Stage("History")
"""The result in a report that holds the finding. No test has this name, so none can rule it out."""

# A sound machine fails about once in 150 days. benchmarks/repair.py gives the odds of its meeting a limit.
LIMITS = ((3, WEEK), (5, KEPT_FOR))


def why_recurring(history: MachineHistory, now: datetime) -> str | None:
    """What the machine has done to be held, if it has."""
    for limit, window in LIMITS:
        failures = history.counted(Happening.FAILED, now - window)
        if len(failures) >= limit:
            reasons = Counter(event.reason for event in failures).most_common(4)
            listed = ", ".join(f"{reason} ({count})" for reason, count in reasons)
            return f"The machine has failed {len(failures)} times in {window.days} days: {listed}."
    return None


def _finding(history: MachineHistory) -> NodeFinding:
    event = history.last(Happening.RECURRING)
    message = (event and event.message) or "The machine kept failing, and has not been serviced since."
    return as_node_finding(finding(Reason.RECURRING_FAILURES, message, node=history.node_name)).replace(
        stage=SOURCE, since=history.recurring_since, seen=history.recurring_since, isolated=True
    )


def with_recurrence(
    spec: CheckSpec, report: ReportStatus, history: MachineHistory | None, now: datetime
) -> ReportStatus:
    """The report with the finding while the history holds its machine, and without it otherwise."""
    result = report.result(SOURCE)
    if history and history.recurring_since:
        return report if result and result.findings else with_failures(spec, report, [_finding(history)], now)
    if result is None:
        return report
    return with_results(spec, report.replace(results=tuple(r for r in report.results if r is not result)))
