"""Setting and ending a report's `suspicion`.

A sign stands until a test answers it. Both steps are worked out from the signs and the results alone, so a
sign that is offered again changes nothing.
"""

from collections.abc import Iterator
from datetime import datetime

from trainready.api.report import NodeState, ReportStatus, Suspicion, SuspicionCause
from trainready.checks.cluster import Reports
from trainready.checks.registry import RELEASING
from trainready.findings.finding import MAX_WORKLOADS
from trainready.reconcile.health.lifecycle import owe_test
from trainready.reconcile.state import State
from trainready.rules.network.traffic import job_traffic, odd_rails

_STRENGTH = {SuspicionCause.JOB_FAILED: 1, SuspicionCause.REQUESTED: 2, SuspicionCause.ODD_TRAFFIC: 3}
"""A sign gives way only to one that says more, so that a crash loop writes nothing."""


def _last_test(report: ReportStatus) -> datetime | None:
    """When the node's last NCCL test began. A node that cannot run one has only its probe."""
    if report.life.state is NodeState.PROBE_ONLY:
        return report.last_probe_time
    result = report.measurement(RELEASING.name)
    if result is None:
        return None
    return next((past.time for past in report.history if past.run == result.run), result.time)


def _answered(report: ReportStatus, sign: Suspicion) -> bool:
    """Whether a test began after the sign, or the node is known to fail and so owes a pass anyway."""
    began = _last_test(report)
    return report.life.state is NodeState.FAILED or (began is not None and began >= sign.since)


def _can_be_tested(report: ReportStatus) -> bool:
    """Whether to test it as soon as it is idle. A test that has just measured nothing is not tried again."""
    result, progress = report.measurement(RELEASING.name), report.progress
    in_vain = progress and progress.tested and not (result and result.run == progress.run)
    return not (in_vain or report.backoff.retest_time or report.life.state is NodeState.PROBE_ONLY)


def suspecting(report: ReportStatus, *signs: Suspicion | None) -> ReportStatus:
    """The report with the strongest of its own sign and these that no test has answered."""
    standing = (sign for sign in (report.suspicion, *signs) if sign and not _answered(report, sign))
    sign = max(standing, key=lambda one: _STRENGTH.get(one.cause, 0), default=None)
    report = report.replace(suspicion=sign)
    return owe_test(report) if sign and _can_be_tested(report) else report


def has_new_sign(state: State, name: str) -> bool:
    """Whether a job's failure has yet to reach the node's report."""
    report, sign = state.reports.get(name), state.jobs.failures.get(name)
    return bool(report and sign and suspecting(report, sign) is not report)


def _odd_traffic(state: State, reports: Reports) -> Iterator[tuple[str, Suspicion]]:
    for job, placement in state.jobs.running.items():
        for odd in odd_rails(job_traffic(placement, reports), reports):
            cause = SuspicionCause.ODD_TRAFFIC
            yield odd.node, Suspicion(cause=cause, since=odd.time, job=job, message=odd.message)


def with_suspicion(state: State, reports: Reports) -> Reports:
    """The reports with their suspicion up to date, and with the jobs that run on a failing node."""
    odd, updated = dict(_odd_traffic(state, reports)), {}
    for name, report in reports.items():
        if report.suspicion or name in odd or name in state.jobs.failures:
            report = suspecting(report, odd.get(name), state.jobs.failures.get(name))
        jobs = state.jobs_on.get(name, ())[:MAX_WORKLOADS] if report.life.state is NodeState.FAILED else ()
        updated[name] = report if jobs == (report.jobs or ()) else report.replace(jobs=jobs or None)
    return updated
