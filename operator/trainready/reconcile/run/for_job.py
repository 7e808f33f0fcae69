"""A run that was requested for a job. Only the nodes' own reports list them, so there can be any number."""

from datetime import datetime

from trainready.api.open_findings import progress_in
from trainready.api.report import Suspicion, SuspicionCause
from trainready.api.request import chosen_jobs
from trainready.api.spec import CheckSpec
from trainready.api.status import Run
from trainready.checks.cluster import Reports
from trainready.checks.registry import FIRST
from trainready.reconcile.health.suspicion import suspecting
from trainready.reconcile.run.collect import enrolled
from trainready.reconcile.state import State


def taken_in(spec: CheckSpec, state: State, run: Run, now: datetime) -> Reports:
    """The reports of the requested jobs' nodes that are not yet in the run, under suspicion and in it."""
    reports: Reports = {}
    for job in chosen_jobs(run.request) if run.request and run.stage is FIRST.name else ():
        message = f"A test of the nodes of job {job} was requested"
        sign = Suspicion(cause=SuspicionCause.REQUESTED, since=run.start_time, job=job, message=message)
        for name in state.requested_jobs.get(job, ()):
            if name in state.nodes and not progress_in(run, state.reports.get(name)):
                report = enrolled(spec, state, run, name, now)
                assert report.progress
                reports[name] = suspecting(
                    report.replace(progress=report.progress.replace(active=True)), sign
                )
    return reports
