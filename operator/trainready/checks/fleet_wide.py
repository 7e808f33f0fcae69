"""The fleet-wide test: one all-reduce over every node that has just passed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

from trainready.api.open_findings import as_node_finding, failed_in
from trainready.api.report import ReportStatus
from trainready.api.spec import STARTS_A_JOB, CheckSpec, Collective
from trainready.api.status import Stage
from trainready.api.trial import Purpose, Trial
from trainready.checks.base import Planned, PoolRun, Update, Updates
from trainready.checks.nccl.check import JobCheck
from trainready.checks.nccl.steps import Plan
from trainready.checks.nccl.trials import RING_FAULTS, Trials
from trainready.findings import Assessment, Reason, Scope, finding
from trainready.rules.nccl.results import rate, tally


class FleetWideCheck(JobCheck):
    name = Stage.FLEET_WIDE
    prefix = "fleet"

    def enabled(self, spec: CheckSpec) -> bool:
        return spec.nccl.fleet_wide

    def config_hash(self, spec: CheckSpec) -> str:
        return spec.digest("template", "nccl", without={"nccl": STARTS_A_JOB})

    def plan(self, work: PoolRun, taken: set[str], due: Callable[[str], bool]) -> Sequence[Planned]:
        pool, run, trials = work.pool, work.run, Trials(work.pool, work.run, work.now)
        if _last_trials(trials) or not taken.isdisjoint(pool.names):
            return []
        by_block: dict[str | None, list[str]] = {}
        for name in sorted(trials.subjects):
            report = pool.cluster.reports[name]
            passed = report.progress and report.progress.tested and not failed_in(run, report)
            if passed and pool.cluster.idle(name, work.now):
                by_block.setdefault(trials.block(name), []).append(name)
        ring = tuple(name for row in zip_longest(*by_block.values()) for name in row if name)
        if len(ring) < 2 or not (run.covers == "All" or len(ring) * 2 > len(pool.names)):
            return []
        plan = Plan(Purpose.FLEET_WIDE, ring, pool.gpus, {Collective.ALL_REDUCE: _floor(trials)})
        return [self.planned(work, plan)]

    def judge(self, work: PoolRun) -> Updates:
        trials = Trials(work.pool, work.run, work.now)
        ran, reports = _last_trials(trials), work.cluster.reports
        floor = _floor(trials) if ran else 0
        return {name: _judged(reports[name], trial, floor) for name, trial in ran.items()}


def _last_trials(trials: Trials) -> dict[str, Trial]:
    return {name: t for name, own in trials.recorded.items() for t in own if t.purpose is Purpose.FLEET_WIDE}


def _floor(trials: Trials) -> float:
    """The floor from the hardware alone, since a ring of every node is slower than the median group."""
    floors = trials.pool.floors(trials.pool.spec, [rail.index for rail in trials.rails])
    floors = replace(floors, uplink_share=trials.floors.uplink_share)
    return floors.together(Collective.ALL_REDUCE, across_blocks=True, nodes=len(trials.measured))


def _judged(report: ReportStatus, trial: Trial, floor: float) -> Update:
    """One node's result. Every smaller group has passed, so a failure belongs to the whole fabric."""
    if not trial.together:
        return Update(report, problem=f"Fleet-wide test: {trial.problem}")
    step = trial.together[0]
    seen = f"reached {rate(step.best)}, under {rate(floor)}" if step.best else "crashed or hung"
    low = finding(
        Reason.BUS_BANDWIDTH_LOW if step.best else Reason.NCCL_FAILED,
        f"An all-reduce over every healthy node {seen}, though smaller groups pass",
        scope=Scope.FABRIC,
        fix="Check the spine switches, their links and their routing.",
    )
    failures = () if tally(step, floor)[0] else (as_node_finding(low).replace(ambiguous=True),)
    return Update(report, Assessment(failures, RING_FAULTS))
