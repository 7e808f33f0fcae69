"""The end of a run for each of its nodes: passed, owed a test, or to be retested after a while."""

from datetime import datetime, timedelta

from trainready.api.report import Backoff, Evidence, ReportStatus
from trainready.api.status import Run, Stage
from trainready.engine.probes import Reports, progress_in
from trainready.engine.standing import failed_in
from trainready.engine.state import State
from trainready.findings import Reason, Scope, Severity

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


def _closed(run: Run, report: ReportStatus, now: datetime) -> ReportStatus:
    progress, backoff = report.progress, report.backoff.but(run=run.id)
    assert progress
    if progress.active:
        stale = [
            f for f in report.findings if f.reason is Reason.NOT_MEASURED and f.stage and f.run != run.id
        ]
        report = report.but(findings=tuple(f for f in report.findings if f not in stale))
    failing = any(f.fails and f.stage and f.scope is not Scope.WORKLOAD for f in report.findings)
    unmeasured = progress.problem is not None and progress.problem_stage is not Stage.COUNTERS
    answered = progress.tested or unmeasured or failed_in(run, report)

    passed = report.last_pass_time
    if failing or (unmeasured and progress.problem_stage is not Stage.HOST_PROBE):
        passed = None
    elif progress.tested:
        passed = now
    waiting = backoff.retest_time is not None and not progress.active
    if (failing or unmeasured) and not waiting:
        failures = backoff.failures + 1
        retest = now + _doubling(FIRST_RETEST, LONGEST_RETEST, failures)
        if backoff.hold_until and progress.tested and not failed_in(run, report):
            retest = max(backoff.hold_until, now + FIRST_RETEST)
        backoff = backoff.but(failures=failures, retest_time=retest)
    elif not failing and not unmeasured:
        still_unmeasured = any(
            f.reason is Reason.NOT_MEASURED and f.stage and f.severity is not Severity.INFO
            for f in report.findings
        )
        if not (waiting and still_unmeasured):
            backoff = backoff.but(failures=0, retest_time=None)
    if progress.active:
        deferred = not answered
    else:
        deferred = not answered and (report.deferred or (passed is None and backoff.retest_time is None))
    return report.but(
        last_pass_time=passed,
        deferred=deferred,
        backoff=backoff,
        evidence=Evidence(host=report.evidence.host),
    )


def close_run(state: State, run: Run, reports: Reports, now: datetime) -> Reports:
    """`reports` holds every report, as the last stage left it."""
    closed = {}
    for name, report in reports.items():
        if progress_in(run, report):
            if report.backoff.run != run.id:
                closed[name] = _closed(run, report, now.replace(microsecond=0))
        elif name in state.nodes and (run.covers == "All" or name in (run.chosen or ())):
            closed[name] = report.but(deferred=True)  # It was out of reach, and is owed this run's tests.
    return closed
