"""One step of one check: record what has finished, start what is missing, judge what is complete."""

from dataclasses import replace
from datetime import datetime

from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus, LastRun, Run, Stage
from trainready.engine.actions import Action, Decision, Delete, DeleteReport, TakeSurvey
from trainready.engine.answer import invalid_status
from trainready.engine.backoff import close_run
from trainready.engine.blame import judge_fleet_wide, judge_trials
from trainready.engine.harvest import harvest
from trainready.engine.launch import JOB_STAGES, Launch, launch
from trainready.engine.marks import parting_mark
from trainready.engine.pools import pools
from trainready.engine.probes import judge_counters, judge_hosts, judge_pods
from trainready.engine.remediation import present_hold
from trainready.engine.review import rests_on_workloads
from trainready.engine.schedule import NEVER, next_run
from trainready.engine.settle import save_reports, save_status, settle
from trainready.engine.standing import progress_in
from trainready.engine.state import Reports, State
from trainready.engine.trials import Trials

_STAGES = tuple(Stage)
_PROGRESS_STEPS = 20


def step(spec: CheckSpec, state: State, now: datetime) -> Decision:
    """Call again after every change, and after every decision that had actions."""
    if any(name in state.nodes and rests_on_workloads(state.reports.get(name)) for name in state.reassigned):
        state = replace(state, review_at=None)
    status = state.check.status
    run = status.run
    if run and run.tests != spec.tests:
        return _come_to_rest(spec, state, status.but(run=None), {}, now)
    if state.survey is None or (run and state.survey.run != run.id):
        return Decision([[TakeSurvey(run.id if run else None)]])

    gathered = harvest(spec, state, now)
    if gathered.deletes or gathered.reads:
        records: list[Action] = [*save_reports(state, gathered.reports), *gathered.reads]
        return Decision([records, gathered.deletes], now, state.review_at, state.backlog, gathered.deadlines)
    if run is None:
        return _between_runs(spec, state, now)

    launched = launch(spec, state, run, now)
    if launched.complete and run.stage is Stage.TRIALS and launched.done:
        next_round = run.but(round=run.round + 1, done=0, total=0)
        if not (more := launch(spec, state, next_round, now)).complete:
            run, launched = next_round, more
    if launched.complete:
        return _end_stage(spec, state, run, now)
    decision = replace(_go_on(spec, state, run, launched, now), deadlines=gathered.deadlines)
    return _also_at(decision, gathered.wake_at)


def _also_at(decision: Decision, time: datetime) -> Decision:
    wake_at = min(decision.wake_at or NEVER, time)
    return replace(decision, wake_at=None if wake_at == NEVER else wake_at)


def _reviewed(state: State, now: datetime) -> bool:
    return state.review_at is not None and now < state.review_at


def _come_to_rest(
    spec: CheckSpec, state: State, status: CheckStatus, judged: Reports, now: datetime
) -> Decision:
    """Outside a run, only a review that finds nothing to do is the last: its writes may free a node."""
    decision = settle(spec, state, status, judged, now)
    return replace(decision, review_at=None) if decision.actions else decision


def _between_runs(spec: CheckSpec, state: State, now: datetime) -> Decision:
    status, upcoming = state.check.status, next_run(spec, state, now)
    if isinstance(upcoming, Run):
        return settle(spec, state, status.but(run=upcoming, runs=status.runs + 1), {}, now)
    if _reviewed(state, now):
        return _also_at(Decision(wake_at=state.review_at, review_at=state.review_at), upcoming)
    return _also_at(_come_to_rest(spec, state, status, {}, now), upcoming)


def _go_on(spec: CheckSpec, state: State, run: Run, launched: Launch, now: datetime) -> Decision:
    """The status names the round before its tasks start, or a restart would take them for strays."""
    # Progress is worth a write when it has moved visibly.
    if not run.total or abs(launched.done - run.done) * _PROGRESS_STEPS >= max(1, launched.total):
        run = run.but(done=launched.done, total=launched.total)
    status = state.check.status.but(run=run)
    if _reviewed(state, now):
        decision = Decision([save_status(state, status)], state.review_at, state.review_at)
    else:
        decision = settle(spec, state, status, {}, now)
    return replace(decision, phases=[*decision.phases, launched.creates], backlog=launched.backlog)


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


def _end_stage(spec: CheckSpec, state: State, run: Run, now: datetime) -> Decision:
    judged = _judge(spec, state, run, now)
    active = any((progress := progress_in(run, r)) and progress.active for r in state.reports.values())
    if run.stage is Stage.COUNTERS or not active:
        judged |= close_run(state, run, {**state.reports, **judged}, now)
        return _come_to_rest(spec, state, _finished(state, run, active, now), judged, now)
    stage = _STAGES[_STAGES.index(run.stage) + 1]
    if stage is Stage.FLEET_WIDE and not spec.nccl.fleet_wide:
        stage = Stage.COUNTERS
    following = run.but(stage=stage, round=run.round + (stage in JOB_STAGES), done=0, total=0)
    return settle(spec, state, state.check.status.but(run=following), judged, now)


def _finished(state: State, run: Run, active: bool, now: datetime) -> CheckStatus:
    """Unless `active`, the run was the host probe alone."""
    status = state.check.status
    status = status.but(run=None, last_handled_request=run.request or status.last_handled_request)
    if run.covers == "All":
        status = status.but(answered_tests=run.tests, last_full_run_time=run.start_time)
    if run.covers == "Due" and not active:
        return status
    rounds = {t.job: t.round for r in state.reports.values() if r.trials_run == run.id for t in r.trials}
    last_run = LastRun(
        start_time=run.start_time,
        completion_time=now.replace(microsecond=0),
        rounds=len(set(rounds.values())),
        mpi_jobs=len(rounds),
    )
    return status.but(last_run=last_run)


def _stop_tests(state: State) -> list[Delete]:
    return [Delete(live.task) for live in state.live.values()]


def invalid(state: State, problem: str, now: datetime) -> Decision:
    """For a spec that cannot be used. Tests stop; reports and taints stay as they are."""
    return Decision([save_status(state, invalid_status(state.check, problem, now)), _stop_tests(state)])


def leave(state: State, *, retain: bool) -> Decision:
    """For a check that is being deleted: remove all that it made, apart from taints that it is to retain."""
    marks = []
    for node in (*state.nodes.values(), *state.unselected):
        hold = present_hold(state, node) if retain else None
        if change := parting_mark(state, node, None if hold and hold.overruled else hold):
            marks.append(change)
    return Decision([[*_stop_tests(state), *marks], [DeleteReport(name) for name in state.reports]])
