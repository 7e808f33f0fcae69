"""The end of a run for each of its nodes: passed, owed a test, or to be retested after a while."""

from datetime import datetime, timedelta

from trainready.api.report import Backoff, Evidence, Progress, ReportStatus
from trainready.api.status import Run, Stage
from trainready.engine.standing import failed_in, progress_in, says_why_unknown
from trainready.engine.state import Reports, State
from trainready.findings import Reason, Scope

FIRST_RETEST = timedelta(minutes=1)
LONGEST_RETEST = timedelta(hours=2)
FIRST_HOLD = timedelta(minutes=5)
LONGEST_HOLD = timedelta(hours=24)
RELAPSE_WITHIN = timedelta(hours=24)


def _doubling(first: timedelta, longest: timedelta, count: int) -> timedelta:
    return min(first * (1 << min(count - 1, 20)), longest)


def relapsed(backoff: Backoff, now: datetime) -> Backoff:
    """For a node that has just been convicted. One that keeps failing and passing is held ever longer."""
    if backoff.recovery_time is None or now - backoff.recovery_time > RELAPSE_WITHIN:
        return backoff.but(relapses=0, hold_until=None)
    relapses = backoff.relapses + 1
    return backoff.but(relapses=relapses, hold_until=now + _doubling(FIRST_HOLD, LONGEST_HOLD, relapses))


def _failing(report: ReportStatus) -> bool:
    return any(f.fails and f.stage and f.scope is not Scope.WORKLOAD for f in report.findings)


def _unmeasured(progress: Progress) -> bool:
    """A second reading of the counters that fails takes nothing from the tests before it."""
    return progress.problem is not None and progress.problem_stage is not Stage.COUNTERS


def _last_pass(report: ReportStatus, progress: Progress, now: datetime) -> datetime | None:
    """A host probe that gives no result says nothing against the last pass of the active tests."""
    if _failing(report) or (_unmeasured(progress) and progress.problem_stage is not Stage.HOST_PROBE):
        return None
    return now if progress.tested else report.last_pass_time


def _next_backoff(run: Run, report: ReportStatus, progress: Progress, now: datetime) -> Backoff:
    backoff = report.backoff.but(run=run.id)
    troubled = _failing(report) or _unmeasured(progress)
    if backoff.retest_time and not progress.active:
        # The host probe alone is not the retest. It can only end the wait, by clearing the last cause.
        if troubled or any(f.stage and says_why_unknown(f) for f in report.findings):
            return backoff
    elif troubled:
        failures = backoff.failures + 1
        retest = now + _doubling(FIRST_RETEST, LONGEST_RETEST, failures)
        if backoff.hold_until and progress.tested and not failed_in(run, report):
            retest = max(backoff.hold_until, now + FIRST_RETEST)  # It passed, and only the hold is left.
        return backoff.but(failures=failures, retest_time=retest)
    return backoff.but(failures=0, retest_time=None)


def _owed_a_test(run: Run, report: ReportStatus, progress: Progress) -> bool:
    if progress.tested or _unmeasured(progress) or failed_in(run, report):
        return False
    neither_passed_nor_waiting = report.last_pass_time is None and report.backoff.retest_time is None
    return progress.active or report.deferred or neither_passed_nor_waiting


def _closed(run: Run, report: ReportStatus, progress: Progress, now: datetime) -> ReportStatus:
    if progress.active:  # What kept earlier runs from measuring the node is now history.
        past = [f for f in report.findings if f.reason is Reason.NOT_MEASURED and f.stage and f.run != run.id]
        report = report.but(findings=tuple(f for f in report.findings if f not in past))
    report = report.but(
        last_pass_time=_last_pass(report, progress, now),
        backoff=_next_backoff(run, report, progress, now),
        evidence=Evidence(host=report.evidence.host),
    )
    return report.but(deferred=_owed_a_test(run, report, progress))


def close_run(state: State, run: Run, reports: Reports, now: datetime) -> Reports:
    """`reports` holds every report, as the last stage left it."""
    closed = {}
    for name, report in reports.items():
        if progress := progress_in(run, report):
            if report.backoff.run != run.id:
                closed[name] = _closed(run, report, progress, now.replace(microsecond=0))
        elif name in state.nodes and (run.covers == "All" or name in (run.chosen or ())):
            closed[name] = report.but(deferred=True)  # It was out of reach, and is owed this run's tests.
    return closed
