"""Starting the tasks that a stage still lacks, within the limits on work in flight."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import zip_longest

from trainready.api.spec import CheckSpec, Collective
from trainready.api.status import Run, Stage
from trainready.api.trial import Purpose
from trainready.api.units import share_of
from trainready.engine.actions import Create
from trainready.engine.pools import pools
from trainready.engine.probes import progress_in, unprobed
from trainready.engine.standing import failed_in
from trainready.engine.state import Backlog, State, Survey
from trainready.engine.trials import Trials
from trainready.rig.job import mpi_job
from trainready.rig.pods import host_probe, pod_probe
from trainready.rig.steps import Plan
from trainready.rig.task import Json, Task

MAX_PROBES = 200
MAX_JOBS = 256
# The mpi-operator makes 5 requests a second and needs about 20 for a group of 8. With this many workers
# waiting for it, the last has its pods within half a minute, far inside every deadline.
MAX_STARTING_WORKERS = 64


@dataclass(frozen=True)
class Launch:
    creates: list[Create]
    done: int
    total: int
    complete: bool
    """Nothing is running, and nothing is left to start."""
    backlog: Backlog | None = None


class _Room:
    """Nodes are tested by one task at a time, across all checks, and only so many at once."""

    def __init__(self, spec: CheckSpec, state: State) -> None:
        self.running = {name for live in state.live.values() for name in live.task.nodes}
        self._locked = state.locked
        self._limit = max(1, share_of(spec.max_parallel_nodes, len(state.nodes), round_up=True))

    def take(self, nodes: tuple[str, ...]) -> bool:
        fits = len(self.running) + len(nodes) <= self._limit or not self.running
        if fits and not any(name in self._locked or name in self.running for name in nodes):
            self.running.update(nodes)
            return True
        return False


def launch_probes(spec: CheckSpec, state: State, run: Run, now: datetime) -> Launch:
    # Finding the next nodes looks at the whole fleet, so it waits until there is room for a good batch.
    if len(state.live) > MAX_PROBES / 2:
        return Launch([], run.done, run.total, complete=False)
    waiting, done = unprobed(spec, state, run, now)
    room = _Room(spec, state)
    candidates = [name for name in waiting if name not in room.running]
    in_pod = run.stage is Stage.POD_PROBE
    pool_of = (
        {name: pool for pool in pools(spec, state) for name in pool.names} if in_pod and candidates else {}
    )
    creates: list[Create] = []
    for name in candidates:
        if len(state.live) + len(creates) >= MAX_PROBES:
            break
        progress = progress_in(run, state.reports.get(name))
        attempt = progress.attempts if progress else 0
        task = Task(state.check.name, state.check.uid, run.id, run.stage, (name,), attempt=attempt)
        if not in_pod:
            runtime_class = (state.survey or Survey()).probe_runtime_class
            creates.append(Create(task, host_probe(state.rig, task, spec, runtime_class)))
        elif room.take(task.nodes):
            creates.append(Create(task, pod_probe(state.rig, task, spec, pool_of[name].template)))
    return Launch(creates, done, done + len(waiting), complete=not waiting and not state.live)


def _fleet_wide(trials: Trials) -> Iterator[Plan]:
    state, run = trials.pool.state, trials.run
    if any(
        trial.purpose is Purpose.FLEET_WIDE for recorded in trials.recorded.values() for trial in recorded
    ):
        return
    by_block: dict[str | None, list[str]] = {}
    for name in sorted(trials.subjects):
        progress = progress_in(run, state.reports[name])
        if (
            progress
            and progress.tested
            and not failed_in(run, state.reports[name])
            and state.idle(name, trials.now)
        ):
            by_block.setdefault(trials.block(name), []).append(name)
    ring = tuple(name for row in zip_longest(*by_block.values()) for name in row if name)
    most = run.covers == "All" or len(ring) * 2 > len(trials.pool.names)
    if len(ring) > 1 and most:
        yield Plan(
            Purpose.FLEET_WIDE, ring, trials.pool.gpus, {Collective.ALL_REDUCE: trials.fleet_wide_floor}
        )


def _plan_batch(spec: CheckSpec, state: State, run: Run, running: set[str], now: datetime) -> Backlog:
    """Each batch is as large as all before it, so early results soon sharpen the floors at little cost."""
    done, waiting, planned = 0, 0, 0
    jobs: list[tuple[Plan, Json]] = []
    for pool in pools(spec, state):
        trials = Trials(pool, run, now)
        done += sum(any(t.round == run.round for t in recorded) for recorded in trials.recorded.values())
        if run.stage is Stage.FLEET_WIDE:
            plans = [] if running.intersection(pool.names) else list(_fleet_wide(trials))
        else:
            plans = [trials.plan(group) for group in trials.groups(run.round, running)]
        for plan in plans:
            waiting += len(plan.nodes)
            if planned < max(2 * MAX_STARTING_WORKERS, done + len(running)):
                planned += len(plan.nodes)
                jobs.append((plan, pool.template))
    total = done + len(running) + waiting
    return Backlog((run.id, run.stage, run.round), tuple(jobs), waiting - planned, total)


def launch_jobs(spec: CheckSpec, state: State, run: Run, now: datetime) -> Launch:
    room, backlog = _Room(spec, state), state.backlog
    if (
        backlog is None
        or backlog.round != (run.id, run.stage, run.round)
        or not state.live
        or (backlog.unplanned and not backlog.jobs)
    ):
        backlog = _plan_batch(spec, state, run, set(room.running), now)
    starting = sum(len(live.task.nodes) for live in state.live.values() if live.speaker is None)
    check, creates, left = state.check, list[Create](), []
    for plan, template in backlog.jobs:
        if starting >= MAX_STARTING_WORKERS or len(state.live) + len(creates) >= MAX_JOBS:
            left.append((plan, template))
        elif not all(name in state.nodes and state.idle(name, now) for name in plan.nodes):
            continue  # Its other nodes get new groups when the round is planned again.
        elif room.take(plan.nodes):
            starting += len(plan.nodes)
            task = Task(
                check.name, check.uid, run.id, run.stage, plan.nodes, run.round, 0, plan.purpose, plan.gpus
            )
            creates.append(Create(task, mpi_job(state.rig, task, spec, template, plan)))
        else:
            left.append((plan, template))
    ahead = backlog.unplanned + sum(len(plan.nodes) for plan, _ in left) + len(room.running)
    complete = not backlog.jobs and not state.live
    return Launch(creates, backlog.total - ahead, backlog.total, complete, replace(backlog, jobs=tuple(left)))
