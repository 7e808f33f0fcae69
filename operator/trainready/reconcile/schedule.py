"""When runs start, and which nodes they take."""

import hashlib
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from trainready.api.open_findings import progress_in
from trainready.api.report import ReportStatus
from trainready.api.request import chosen_nodes, is_narrowed
from trainready.api.spec import CheckSpec, cron_fields
from trainready.api.status import CheckStatus, Run
from trainready.api.units import seconds
from trainready.checks.registry import FIRST
from trainready.facts.node import Node
from trainready.reconcile.state import State

NEVER = datetime.max.replace(tzinfo=UTC)
AT_ONCE = datetime.min.replace(tzinfo=UTC)
# Nodes join in bursts. The first waits this long for the others.
JOIN_DELAY = timedelta(seconds=5)
# A probe that would soon be due joins a run that starts anyway.
EARLY_SHARE = 0.25
# A flap brings the node's next probe forward, but no closer to its last one than this.
FLAP_PROBE_PAUSE = timedelta(minutes=1)
_CLOCK_CHANGE = timedelta(hours=3)


@lru_cache(maxsize=64)
def next_firing(schedule: str, zone_name: str, after: datetime) -> datetime:
    """The next time, as for a CronJob: one that daylight saving skips never fires, a repeated one twice."""
    zone = ZoneInfo(zone_name)
    first, first_wall = NEVER, None
    for wall in CronSim(cron_fields(schedule), after.astimezone(zone).replace(tzinfo=None) - _CLOCK_CHANGE):
        if first_wall and wall > first_wall + _CLOCK_CHANGE:
            break
        for fold in (0, 1):
            moment = wall.replace(tzinfo=zone, fold=fold).astimezone(UTC)
            if after < moment < first and moment.astimezone(zone).replace(tzinfo=None) == wall:
                first, first_wall = moment, wall
    return first


def next_full_run(spec: CheckSpec, status: CheckStatus) -> datetime | None:
    """When the next full run is due. It counts from the last, so any downtime is followed by one run."""
    last = status.run.start_time if status.run and status.run.covers == "All" else status.last_full_run_time
    if spec.suspend or last is None:
        return None
    if spec.schedule:
        return next_firing(spec.schedule, spec.time_zone, last)
    return last + timedelta(seconds=max(1, int(seconds(spec.max_age) / 2)))


def tests_due(state: State, node: Node, report: ReportStatus | None, now: datetime) -> datetime:
    """When the node should next be tested beyond the host probe, full runs aside."""
    if report is None or report.progress is None or report.node_uid != node.uid:
        return (node.ready_since or now) + JOIN_DELAY
    if node.has_taint(state.operator.taints.unverified) and not report.progress.unverified:
        return AT_ONCE
    if report.deferred and state.idle(node.name, now):
        return AT_ONCE
    if report.backoff.retest_time is None:
        return NEVER
    return AT_ONCE if node.boot_id != report.boot_id else report.backoff.retest_time


def probe_due(spec: CheckSpec, node: Node, report: ReportStatus | None, early: float = 0) -> datetime:
    result = report.measurement(FIRST.name) if report else None
    if report is None or result is None:
        return NEVER  # It is new, or waits for its retest.
    if node.boot_id != report.boot_id:
        return AT_ONCE
    last_try = max([result.time, *(found.seen for found in result.findings if found.seen)])
    if report.probe_wanted and last_try < report.probe_wanted:
        return AT_ONCE
    pause = timedelta(seconds=seconds(spec.host_probe.interval) * (1 - early))
    if report.watch and report.watch.flap_time and last_try < report.watch.flap_time:
        pause = min(pause, FLAP_PROBE_PAUSE)
    return last_try + pause


def wants_tests(state: State, run: Run, name: str, now: datetime) -> bool:
    if run.covers != "Due":
        return run.chosen is None or name in run.chosen
    return tests_due(state, state.nodes[name], state.reports.get(name), now) <= run.start_time + JOIN_DELAY


def takes_part(spec: CheckSpec, state: State, run: Run, name: str, now: datetime) -> bool:
    if progress_in(run, state.reports.get(name)) or wants_tests(state, run, name, now):
        return True
    due = probe_due(spec, state.nodes[name], state.reports.get(name), EARLY_SHARE)
    return run.covers == "Due" and due <= run.start_time


def next_run(spec: CheckSpec, state: State, now: datetime) -> Run | datetime:
    """The run to start now, serving every trigger that is pending, or else when one will be due."""
    check, status = state.check, state.check.status
    request = check.request if check.request != status.last_handled_request else None
    full_at = AT_ONCE if status.answered_tests != spec.tests else next_full_run(spec, status) or NEVER
    if spec.suspend:
        full_at = NEVER
    run = Run(
        id=hashlib.sha256(f"{check.uid}/{status.runs}/{now}".encode()).hexdigest()[:10],
        covers="All",
        request=request,
        tests=spec.tests,
        stage=FIRST.name,
        start_time=now.replace(microsecond=0),
    )
    if full_at <= now or (request and not is_narrowed(request)):
        return run
    if request:
        return run.replace(covers="Chosen", chosen=chosen_nodes(request))
    if spec.suspend:
        return NEVER
    due_at = NEVER
    for name, node in state.nodes.items():
        if not node.unreachable(now):
            report = state.reports.get(name)
            due_at = min(due_at, tests_due(state, node, report, now), probe_due(spec, node, report))
    if due_at <= run.start_time:
        return run.replace(covers="Due")
    return min(full_at, max(due_at, run.start_time + timedelta(seconds=1)))
