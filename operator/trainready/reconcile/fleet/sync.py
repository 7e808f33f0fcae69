"""Bringing reports, nodes and status into line with the results. This looks at the whole fleet."""

from datetime import datetime

from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus
from trainready.api.storage import fitted
from trainready.checks.cluster import Reports
from trainready.reconcile.actions import Decision, DeleteReport, Event, SaveReport, SaveStatus
from trainready.reconcile.fleet.conditions import status_of
from trainready.reconcile.fleet.review import review
from trainready.reconcile.remediation.budget import remediate
from trainready.reconcile.remediation.taints import node_patches
from trainready.reconcile.repair.handoff import plan_repairs
from trainready.reconcile.state import State


def save_reports(state: State, reports: Reports) -> list[SaveReport]:
    """The writes for the reports that differ from what is stored, each cut to size."""
    stored = state.reports.get
    changed = (
        (name, fitted(report))
        for name, report in reports.items()
        if report is not stored(name) and report != stored(name)
    )
    return [SaveReport(name, report) for name, report in changed if report != stored(name)]


def save_status(state: State, status: CheckStatus) -> list[SaveStatus]:
    old = state.check.status
    return [SaveStatus(status, _announcement(old, status))] if status != old else []


def _announcement(old: CheckStatus, new: CheckStatus) -> Event | None:
    if new.runs != old.runs and new.run and new.run.covers == "All" and new.nodes:
        return Event("RunStarted", f"Testing {new.nodes.selected} nodes")
    if (last := new.last_run) and last != old.last_run and (ready := new.condition("Ready")):
        message = f"{ready.message} (MPIJobs: {last.mpi_jobs}, rounds: {last.rounds})"
        return Event("RunFinished", message, warning=ready.status == "False")
    return None


def sync_status(
    spec: CheckSpec, state: State, status: CheckStatus, judged: Reports, now: datetime
) -> Decision:
    """The writes after a review. `status` has its run fields up to date, and `judged` changed reports.

    Reports are written before the status that moves on from them, and releases come before taints, so that
    the budget always holds. A history records a request for repair before the node does.
    """
    reviewed = review(spec, state, {**state.reports, **judged}, now)
    remediation = remediate(spec, state, reviewed.reports, reviewed.left, now)
    current = reviewed.reports | remediation.reports
    repairs = plan_repairs(spec, state, current, remediation, reviewed.machines, now)
    reports = current | reviewed.left | repairs.reports
    marks = node_patches(spec, state, reviewed.reports, reviewed.left, remediation, repairs.requests, now)
    deletes = [DeleteReport(name) for name in state.reports if name not in reports]
    status = status_of(spec, state, status, reviewed, remediation, marks.tainted, now)
    retries = (refusal.retry_at for refusal in state.refusals.values())
    until = min(reviewed.valid_until, repairs.valid_until, reviewed.machines.expire(), *retries)
    return Decision(
        [
            save_reports(state, reports),
            reviewed.machines.writes(),
            marks.others,
            [*marks.taints, *deletes],
            save_status(state, status),
        ],
        wake_at=until,
        review_at=until,
    )
