"""A FakeCluster with a queue of jobs, a scheduler and kubelets, in virtual time.

The scheduler follows what kube-scheduler does in e2e/test_turns.py: it goes by priority, keeps a nominated
pod's room from pods that are not higher, and preempts tests for jobs. Every job's pod takes a whole node.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from tests.reconcile.fake_check import FakeCheck
from tests.reconcile.fake_cluster import FakeCluster
from tests.reconcile.fake_jobs import exited
from tests.reconcile.fake_jobs import pod as job_pod
from trainready.checks.task_status import PodState
from trainready.reconcile import actions
from trainready.reconcile.pod_shape import shape_of
from trainready.reconcile.turn_view import Role, Tenant, TurnView, Unscheduled, held_nodes
from trainready.reconcile.turns.pods import turn_pod_of
from trainready.sim.jobs import JobQueue, Jobs, TrainingJob


@dataclass
class Admitted:
    job: TrainingJob
    since: datetime
    priority: int = 0
    only_on: tuple = ()
    nodes: list = field(default_factory=list)
    started: datetime | None = None

    @property
    def ends_at(self):
        return self.started and self.started + timedelta(seconds=self.job.seconds)


@dataclass
class Placed:
    """A task whose pods are on their way, and when it will have run."""

    nodes: set = field(default_factory=set)
    ends_at: datetime | None = None
    pods: dict | None = None


class TakesTurns:
    def state(self):
        cluster = self.cluster
        pods = list(cluster.turn_pods.values())
        view = TurnView(
            cluster.tenants, pods, cluster.unscheduled(), cluster.occupied(), cluster.paused_until
        )
        return replace(super().state(), turns=view, held=held_nodes(pods), wanted=cluster.wanted)


class OtherCheck(TakesTurns, FakeCheck):
    pass


class QueuedCluster(TakesTurns, FakeCluster):
    def __init__(self, *arguments, **options):
        self.turn_pods, self.lifetimes, self.tenants, self.wanted, self.placed = {}, {}, {}, {}, {}
        self.admitted, self.ended, self.mix, self.queue = [], [], None, None
        self.paused_until, self.operator_is_dead, self.test_deadlines = None, False, {}
        self.seconds_of = lambda task, output: 60 if task.is_job else 10
        """How long a task takes once all of its pods have a node."""
        super().__init__(*arguments, **options)
        self.fleet["nodes"] = max(self.fleet["nodes"], len(self.nodes))
        self.watchers.append(self._applied)

    def add_check(self, name, **spec):
        return OtherCheck(self, name, **spec)

    # Jobs

    def fill(self, seed=1, **jobs):
        """Starts a queue that is never empty. `jobs` are the keys of the fleet file's `jobs`."""
        self.mix, self.queue = Jobs.model_validate(jobs), JobQueue(seed)
        self._schedule()
        return self

    def submit(self, name, nodes, priority=0, fails=False, **duration):
        """`nodes` is a count, or the names of the only nodes that the job can use."""
        only_on = () if isinstance(nodes, int) else tuple(nodes)
        job = TrainingJob(name, len(only_on) or nodes, timedelta(**duration).total_seconds(), fails)
        self.admitted.append(admitted := Admitted(job, self.now, priority, only_on))
        self._schedule()
        return admitted

    def _touched(self, *names):
        for check in self.checks.values():
            check.reassigned |= set(names)

    def _end_jobs(self):
        for one in [one for one in self.admitted if one.ends_at and one.ends_at <= self.now]:
            self.admitted.remove(one)
            self.ended.append(one)
            self.workloads = {name: pods for name, pods in self.workloads.items() if name not in one.nodes}
            self.tenants = {name: tenant for name, tenant in self.tenants.items() if name not in one.nodes}
            self._touched(*one.nodes)
            if one.job.fails:
                self._fail(one)

    def _fail(self, one):
        """Shows the operator what a watch would: one rank exits with an error, and then all are deleted."""
        labels = {"job-name": one.job.name}
        pods = {
            f"{one.job.name}-{n}": job_pod(f"{one.job.name}-{n}", n, labels, one.started) for n in one.nodes
        }
        first = min(pods)
        for name, body in (
            *pods.items(),
            (first, exited(pods[first], self.now)),
            *dict.fromkeys(pods).items(),
        ):
            self.jobs.put(name, body)

    def _open(self, node):
        return node.ready_since and not (node.cordoned or node.taints)

    def _place_jobs(self):
        if self.mix:
            quota, used = sum(map(bool, map(self._open, self.nodes.values()))), 0
            for one in self.admitted:
                used += one.job.nodes - sum(not self._open(self.nodes[name]) for name in one.nodes)
            self.admitted += [Admitted(job, self.now) for job in self.queue.admit(self.mix, quota, used)]
        for one in sorted((one for one in self.admitted if not one.started), key=lambda one: -one.priority):
            tested = self.occupied()
            free = [
                name
                for name in one.only_on or self.nodes
                if name not in self.workloads and self._open(self.nodes[name])
            ]
            free = [name for name in free if not self._kept_from(name, one.priority)]
            for name in sorted(free, key=tested.__contains__)[: one.job.nodes - len(one.nodes)]:
                self.workloads = self.workloads | {name: (f"team/{one.job.name}-{len(one.nodes)}",)}
                self.tenants = self.tenants | {
                    name: Tenant(f"team/{one.job.name}", one.since, one.priority, 8)
                }
                one.nodes.append(name)
                self._preempt(name)
                self._touched(name)
            one.started = self.now if len(one.nodes) == one.job.nodes else None

    # The pods of turns

    @property
    def held(self):
        """The nodes that have no job, and that a job could not have."""
        return {pod.node for pod in self.turn_pods.values() if self._keeps(pod)} - self.workloads.keys()

    def reserved(self):
        return {pod.node for pod in self.turn_pods.values() if pod.role is Role.RESERVATION}

    def _keeps(self, pod):
        return pod.role is not Role.TIMER and not pod.ended and (pod.bound or pod.nominated)

    def _kept_from(self, name, priority):
        pods = (pod for pod in self.turn_pods.values() if pod.node == name and self._keeps(pod))
        return any(pod.priority is None or pod.priority >= priority for pod in pods)

    def _update(self, pod, **changes):
        self.turn_pods[pod.name] = replace(pod, **changes)
        self._touched(pod.node)

    def _applied(self, action):
        match action:
            case actions.PlaceTurnPod(pod, manifest):
                if pod.name not in self.turn_pods:
                    metadata = manifest["metadata"] | {"creationTimestamp": self.now.isoformat()}
                    self.turn_pods[pod.name] = turn_pod_of(manifest | {"metadata": metadata})
                    self.lifetimes[pod.name] = timedelta(seconds=manifest["spec"]["activeDeadlineSeconds"])
                self._update(self.turn_pods[pod.name], nominated=pod.needs_nomination)
            case actions.DeleteTurnPod(pod):
                del self.turn_pods[pod.name], self.lifetimes[pod.name]
                self._touched(pod.node)
            case actions.BindTest(pod, node, seconds):
                assert node not in self.occupied() and node not in self.workloads, (
                    "the kubelet would refuse it"
                )
                self.placed[pod.partition("/")[0]].nodes.add(node)
                self.test_deadlines[pod.partition("/")[0], node] = self.now + timedelta(seconds=seconds)
            case actions.Delete(task):
                self.placed.pop(task.name, None)
                self.test_deadlines = {k: at for k, at in self.test_deadlines.items() if k[0] != task.name}
            case _:
                return
        # The scheduler may act between any two writes.
        self._schedule()

    def _turn_deadlines(self):
        running = (pod for pod in self.turn_pods.values() if pod.bound and not pod.ended)
        return {pod.name: pod.bound + self.lifetimes[pod.name] for pod in running}

    def _place_turn_pods(self):
        for name, deadline in self._turn_deadlines().items():
            if deadline <= self.now:
                self._update(self.turn_pods[name], ended=True)
        for (_, node), deadline in list(self.test_deadlines.items()):
            if deadline <= self.now:
                self._preempt(node)
        timers, tested = held_nodes(self.turn_pods.values()), self.occupied()
        for pod in list(self.turn_pods.values()):
            fits = pod.node not in self.workloads and pod.node not in tested
            if fits and not pod.bound and not (pod.role is Role.HOLD and pod.node in timers):
                self._update(pod, bound=self.now)

    # Tests

    def _live(self):
        return [
            (check, live) for check in self.checks.values() for live in check.live.values() if not live.gone
        ]

    def occupied(self):
        running = (live.task for _, live in self._live() if live.task.holds_gpus and not live.log_pod)
        return {name for task in running if task.name in self.placed for name in self.placed[task.name].nodes}

    def unscheduled(self):
        pods = []
        for check, live in self._live():
            task, placed = live.task, self.placed.get(live.task.name)
            if placed and placed.ends_at is None:
                spec = check.manifests[task.name]["spec"]
                shape = shape_of(
                    spec["mpiReplicaSpecs"]["Worker"]["template"]["spec"] if task.is_job else spec
                )
                numbers = range(len(placed.nodes), len(task.nodes))
                pods += [Unscheduled(f"{task.name}/{number}", task.name, shape) for number in numbers]
        return pods

    def _preempt(self, name):
        for check, live in self._live():
            placed = self.placed.get(live.task.name)
            if live.task.holds_gpus and placed and name in placed.nodes and not live.log_pod:
                check.live[live.task.name] = replace(live, gone=True)
                self.test_deadlines.pop((live.task.name, name), None)

    def _run_tests(self):
        """Returns whether any task has come further."""
        moved, kept = False, self.held | self.workloads.keys()
        for check, live in self._live():
            task = live.task
            if live.log_pod:
                continue
            moved |= task.name not in self.placed
            placed = self.placed.setdefault(task.name, Placed())
            placed.nodes |= {name for name in task.nodes if not (task.holds_gpus and name in kept)}
            if placed.ends_at is None and len(placed.nodes) == len(task.nodes):
                placed.pods = self._finish(check, live)
                took = self.seconds_of(task, check.manifests[task.name])
                placed.ends_at = self.now + timedelta(seconds=took)
            if placed.ends_at and placed.ends_at <= self.now and placed.pods:
                check.live[task.name], moved, placed.pods = replace(live, pods=placed.pods), True, None
            elif task.is_job and placed.pods and len(live.pods) < len(placed.nodes):
                workers = {name: PodState(name, "worker", name, "Running") for name in placed.nodes}
                check.live[task.name] = replace(live, pods=workers)
        return moved

    # The clock

    def _schedule(self):
        self._end_jobs()
        self._place_turn_pods()
        self._place_jobs()

    def tick(self, limit, crash=None):
        self._schedule()
        checks = [] if self.operator_is_dead else list(self.checks.values())
        decisions = [check.step(crash) for check in checks]
        if any(decision.actions for decision in decisions) or self._run_tests():
            return True
        times = [decision.wake_at for decision in decisions if decision.wake_at]
        assert all(time > self.now for time in times), "the operator would spin"
        times += [one.ends_at for one in self.admitted if one.started]
        times += [placed.ends_at for placed in self.placed.values() if placed.ends_at]
        times += [*self._turn_deadlines().values(), *self.test_deadlines.values()]
        wake_at = min((time for time in times if time > self.now), default=None)
        if wake_at is None or wake_at > limit:
            self.now = max(self.now, limit)
            return False
        self.now = wake_at
        return True
