"""One step of one check: record what has finished, start what is missing, judge what is complete."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from trainready.api.report import ReportStatus, Verdict
from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus, LastRun, Run, Stage
from trainready.engine.actions import (
    Decision,
    Delete,
    DeleteReport,
    Event,
    Mark,
    SaveReport,
    SaveStatus,
    TakeSurvey,
)
from trainready.engine.answer import invalid_status, status_of
from trainready.engine.backoff import close_run
from trainready.engine.blame import judge_fleet_wide, judge_trials
from trainready.engine.harvest import harvest
from trainready.engine.launch import Launch, launch_jobs, launch_probes
from trainready.engine.marks import carries_marks, mark
from trainready.engine.pools import pools
from trainready.engine.probes import Reports, judge_counters, judge_hosts, judge_pods, progress_in
from trainready.engine.remediation import hands_off, is_tainted, present_hold, remediate
from trainready.engine.review import review
from trainready.engine.schedule import NEVER, next_run
from trainready.engine.state import State
from trainready.engine.trials import Trials

_STAGES = tuple(Stage)
_JOB_STAGES = (Stage.TRIALS, Stage.FLEET_WIDE)
_PROGRESS_STEPS = 20


def step(spec: CheckSpec, state: State, now: datetime) -> Decision:
    """Call again after every change, and after every decision that had actions."""
    status = state.check.status
    run = status.run
    if run and run.tests != spec.tests:
        return _settle(spec, state, status.but(run=None), {}, now)
    if state.survey is None or (run and state.survey.run != run.id):
        return Decision([[TakeSurvey(run.id if run else None)]])

    gathered = harvest(spec, state, now)
    if gathered.deletes or gathered.reads:
        saves = [SaveReport(n, r) for n, r in gathered.reports.items() if r is not state.reports.get(n)]
        return Decision([[*saves, *gathered.reads], gathered.deletes], now, state.review_at, state.backlog)

    if run is None:
        upcoming = next_run(spec, state, now)
        if isinstance(upcoming, Run):
            event = (
                Event("RunStarted", f"Testing {len(state.nodes)} nodes") if upcoming.covers == "All" else None
            )
            return _settle(spec, state, status.but(run=upcoming, runs=status.runs + 1), {}, now, event)
        return _also_at(_settle(spec, state, status, {}, now), upcoming)

    launch = (launch_jobs if run.stage in _JOB_STAGES else launch_probes)(spec, state, run, now)
    if launch.complete:
        return _advance(spec, state, run, launch, now)
    # Progress is worth a write when it has moved visibly.
    if not run.total or abs(launch.done - run.done) * _PROGRESS_STEPS >= max(1, launch.total):
        status = status.but(run=run.but(done=launch.done, total=launch.total))
    if state.review_at is None or state.review_at <= now:
        decision = _settle(spec, state, status, {}, now)
    else:
        progress = [SaveStatus(status)] if status != state.check.status else []
        decision = Decision([progress], state.review_at, state.review_at)
    decision = replace(decision, phases=[*decision.phases, launch.creates], backlog=launch.backlog)
    return _also_at(decision, gathered.wake_at)


def _also_at(decision: Decision, time: datetime) -> Decision:
    wake_at = min(decision.wake_at or NEVER, time)
    return replace(decision, wake_at=None if wake_at == NEVER else wake_at)


def _judge(spec: CheckSpec, state: State, run: Run, now: datetime) -> Reports:
    reports: Reports = {}
    for pool in pools(spec, state):
        match run.stage:
            case Stage.HOST_PROBE:
                reports |= judge_hosts(pool, run, now)
            case Stage.POD_PROBE:
                reports |= judge_pods(pool, run, now)
            case Stage.TRIALS:
                reports |= judge_trials(Trials(pool, run, now))
            case Stage.FLEET_WIDE:
                reports |= judge_fleet_wide(Trials(pool, run, now))
            case Stage.COUNTERS:
                reports |= judge_counters(pool, run, now)
    return reports


def _advance(spec: CheckSpec, state: State, run: Run, launch: Launch, now: datetime) -> Decision:
    """The stage or round is complete. Reports are written before the status that moves on from them."""
    status = state.check.status
    fresh = run.but(done=0, total=0)
    following = fresh.but(round=run.round + 1)
    if run.stage is Stage.TRIALS and launch.done and not launch_jobs(spec, state, following, now).complete:
        return Decision([[SaveStatus(status.but(run=following))]], now, state.review_at)

    judged = _judge(spec, state, run, now)
    active = any((progress := progress_in(run, r)) and progress.active for r in state.reports.values())
    if run.stage is not Stage.COUNTERS and active:
        stage = _STAGES[_STAGES.index(run.stage) + 1]
        if stage is Stage.FLEET_WIDE and not spec.nccl.fleet_wide:
            stage = Stage.COUNTERS
        following = fresh.but(stage=stage, round=run.round + (stage in _JOB_STAGES))
        return _settle(spec, state, status.but(run=following), judged, now)

    judged |= close_run(state, run, {**state.reports, **judged}, now)
    trials = {t.job: t.round for r in state.reports.values() if r.trials_run == run.id for t in r.trials}
    last_run = LastRun(
        start_time=run.start_time,
        completion_time=now.replace(microsecond=0),
        rounds=len(set(trials.values())),
        mpi_jobs=len(trials),
    )
    counts = active or run.covers != "Due"
    status = status.but(
        run=None,
        last_run=last_run if counts else status.last_run,
        last_handled_request=run.request or status.last_handled_request,
    )
    if run.covers == "All":
        status = status.but(answered_tests=run.tests, last_full_run_time=run.start_time)
    event = Event("RunFinished", f"MPIJobs: {len(trials)}, rounds: {last_run.rounds}") if counts else None
    return _settle(spec, state, status, judged, now, event)


def _settle(
    spec: CheckSpec,
    state: State,
    status: CheckStatus,
    judged: Mapping[str, ReportStatus],
    now: datetime,
    event: Event | None = None,
) -> Decision:
    """Bring reports, nodes and status into line. Releases come first, so the budget always holds."""
    reviewed = review(spec, state, {**state.reports, **judged}, now)
    remediation = remediate(spec, state, reviewed)
    reports = reviewed.reports | remediation.reports
    stored = state.reports.get
    writes = [SaveReport(n, r) for n, r in reports.items() if r is not stored(n) and r != stored(n)]

    check, keys = state.check.name, state.rig.taints
    releases: list[Mark] = []
    taints: list[Mark] = []
    tainted = 0
    for name, node in state.nodes.items():
        report = reports.get(name)
        off = hands_off(spec, node)
        passed = report is not None and report.verdict is Verdict.HEALTHY and not off
        verified = (
            passed and report is not None and report.progress is not None and report.progress.unverified
        )
        change = None
        if name not in state.refusals and (not off or carries_marks(node, check)):
            hold = remediation.holds.get(name)
            change = mark(node, check, keys, hold, passed=passed, verified=verified, leaving=off)
        after = replace(node, taints=change.taints) if change else node
        tainted += is_tainted(state, after)
        if change:
            (taints if is_tainted(state, after) and not is_tainted(state, node) else releases).append(change)
    for node in state.unselected:
        left = carries_marks(node, check) or node.name in state.reports
        if (
            left
            and node.name not in state.refusals
            and (change := mark(node, check, keys, None, leaving=True))
        ):
            releases.append(change)
    deletes = [DeleteReport(name) for name in state.reports if name not in state.nodes]

    status = status_of(spec, state, status, reviewed, remediation, tainted, now)
    if event and event.reason == "RunFinished" and (ready := status.condition("Ready")):
        event = Event(event.reason, f"{ready.message} ({event.message})", warning=ready.status == "False")
    answer = [SaveStatus(status, event)] if status != state.check.status else []
    until = min([reviewed.valid_until, *(refusal.retry_at for refusal in state.refusals.values())])
    return Decision([writes, releases, [*taints, *deletes], answer], until, until)


def invalid(state: State, problem: str, now: datetime) -> Decision:
    """For a spec that cannot be used. Tests stop; reports and taints stay as they are."""
    status = invalid_status(state.check, problem, now)
    answer = [SaveStatus(status)] if status != state.check.status else []
    return Decision([answer, [Delete(live.task) for live in state.live.values()]])


def leave(state: State, *, retain: bool) -> Decision:
    """For a check that is being deleted: remove all that it made, apart from taints that it is to retain."""
    marks = []
    for node in (*state.nodes.values(), *state.unselected):
        if carries_marks(node, state.check.name) or node.name in state.reports:
            hold = present_hold(state, node) if retain else None
            hold = None if hold and hold.overruled else hold
            if change := mark(node, state.check.name, state.rig.taints, hold, leaving=True):
                marks.append(change)
    deletes = [Delete(live.task) for live in state.live.values()]
    return Decision([[*deletes, *marks], [DeleteReport(name) for name in state.reports]])
