"""A cluster on paper: it carries out the engine's actions in memory, under a clock of its own.

Reports and status go through their JSON, as they do in the API.
"""

import json
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tests.engine.bench import launcher_output, probe_output
from trainready import engine
from trainready.api.names import TaintKeys
from trainready.api.report import ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus
from trainready.engine import actions
from trainready.engine.node import Node
from trainready.engine.state import Check, State, Survey
from trainready.engine.stored import report_object
from trainready.rig.observe import JobState, Live, PodState

KEYS = TaintKeys()
START = datetime(2027, 3, 1, tzinfo=UTC)
MAX_STEPS = 20_000
PASSED = ("True", "Passed")


def gpu(number):
    return f"gpu-{number:04d}"


class Paper:
    def __init__(self, nodes=6, faults=(), per_block=16, **spec):
        self.now = START
        self.fleet = {"nodes": 16, "nodesPerBlock": per_block, "faults": list(faults), "overrides": {}}
        self.nodes, self.reports, self.live, self.workloads, self.manifests = {}, {}, {}, {}, {}
        self.locked, self.refusals, self.surroundings = set(), {}, Survey()
        self.garble = lambda node, text: text
        self.cannot_pull = lambda task: False
        self.status, self.request, self.generation, self._fields = CheckStatus(), None, 0, {}
        self.survey = self.review_at = self.backlog = None
        self.created, self.finished, self.writes = [], Counter(), 0
        self.watchers, self.reassigned, self.deadlines = [], set(), {}
        self.edit(**spec)
        for number in range(nodes):
            self.join(number)

    # What happens to the cluster

    def edit(self, **fields):
        self._fields |= fields
        self.spec, self.generation = CheckSpec.model_validate(self._fields), self.generation + 1
        self.review_at = None

    def join(self, number, **changes):
        block = f"block-{number // self.fleet['nodesPerBlock']}"
        labels = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.product": "H100"}
        labels["topology.trainready.io/block"] = block
        offered = {"nvidia.com/gpu": 8, "rdma/ib": 8}
        self.nodes[gpu(number)] = Node(
            gpu(number), f"{number}@{self.now}", self.now, labels, offered, boot_id="0"
        )
        self.change(gpu(number), **changes)

    def change(self, name, **changes):
        self.nodes[name] = replace(self.nodes[name], **changes)
        self.review_at = None

    def label(self, name, key, value):
        self.change(name, labels=self.nodes[name].labels | {key: value})

    def override(self, name, **settings):
        self.fleet["overrides"][name] = self.fleet["overrides"].get(name, {}) | settings

    def reboot(self, name, **settings):
        count = int(self.nodes[name].boot_id) + 1
        self.override(name, reboots=count, **settings)
        self.change(name, boot_id=str(count))

    def set_busy(self, *names):
        self.reassigned |= self.workloads.keys() ^ set(names)
        self.workloads = dict.fromkeys(names, ("team/train",))

    def set_faults(self, *faults):
        self.fleet["faults"] = list(faults)

    def untaint(self, name):
        self.change(name, taints=())

    def restart(self):
        """The operator forgets all that the API does not hold."""
        self.survey = self.review_at = self.backlog = None
        self.live = {name: replace(live, log=None, reading=False) for name, live in self.live.items()}

    # The operator

    def state(self):
        selected = {n: node for n, node in self.nodes.items() if self.spec.node_selector.matches(node.labels)}
        return State(
            check=Check("check", "uid", self.generation, self.status, self.request),
            nodes=selected,
            unselected=[node for name, node in self.nodes.items() if name not in selected],
            reports=dict(self.reports),
            live=dict(self.live),
            workloads=self.workloads,
            locked=self.locked,
            refusals=self.refusals,
            survey=self.survey,
            backlog=self.backlog,
            deadlines=self.deadlines,
            review_at=self.review_at,
            reassigned=self.reassigned,
        )

    def step(self, crash=None):
        """With `crash`, a random.Random, only a part of the decision is carried out."""
        decision = engine.step(self.spec, self.state(), self.now)
        self.reassigned, todo = set(), []
        for phase in decision.phases:
            todo += crash.sample(list(phase), len(phase)) if crash else phase
        for action in todo[: crash.randrange(len(todo) + 1)] if crash else todo:
            self.apply(action)
        # A node that we changed comes back through the watch, which asks for a new review.
        marked = any(isinstance(action, actions.Mark) for action in todo)
        self.review_at = None if marked else decision.review_at
        self.backlog, self.deadlines = decision.backlog, decision.deadlines
        if crash:
            self.restart()
        return decision

    def apply(self, action):
        match action:
            case actions.TakeSurvey(run):
                self.survey = replace(self.surroundings, run=run)
            case actions.Create(task, manifest):
                assert task.name not in self.live
                self.created.append(task)
                self.manifests[task.name] = manifest
                self.live[task.name] = Live(task, self.now, job=JobState(True) if task.is_job else None)
            case actions.ReadLog(task):
                self.live[task.name] = replace(self.live[task.name], log=self.manifests[task.name])
            case actions.Delete(task):
                del self.live[task.name], self.manifests[task.name]
            case actions.SaveReport(node, report):
                stored = json.dumps(report_object("check", "uid", node, report)["status"])
                self.reports[node] = ReportStatus.model_validate_json(stored)
            case actions.DeleteReport(node):
                del self.reports[node]
            case actions.Mark(node, taints, held_by, impaired_by, labels, condition):
                assert node == self.nodes[node.name]
                labels = {key: value for key, value in (node.labels | labels).items() if value is not None}
                self.nodes[node.name] = replace(
                    node,
                    taints=taints,
                    held_by=held_by,
                    impaired_by=impaired_by,
                    labels=labels,
                    condition=condition,
                )
            case actions.SaveStatus(status):
                self.status = CheckStatus.model_validate_json(json.dumps(status.as_json()))
        self.writes += not isinstance(action, actions.TakeSurvey | actions.ReadLog)
        for watcher in self.watchers:
            watcher(action)

    def finish_pods(self):
        running = [live for live in self.live.values() if not live.pods and not live.gone]
        for live in running:
            task, manifest = live.task, self.manifests[live.task.name]
            if self.cannot_pull(task):
                role, obstacle = "worker" if task.is_job else "probe", "cannot start: ErrImagePull"
                pods = {node: PodState(node, role, node, "Pending", obstacle=obstacle) for node in task.nodes}
                self.live[task.name] = replace(live, pods=pods)
                continue
            if task.is_job:
                role, output = "launcher", launcher_output(manifest, self.fleet["faults"])
            else:
                role, output = "probe", probe_output(self.fleet, task.nodes[0], manifest)
            self.manifests[task.name] = self.garble(task.nodes[0], output)
            self.finished[task.name] += 1
            pod = PodState(task.name, role, task.nodes[0], "Succeeded")
            self.live[task.name] = replace(live, pods={pod.name: pod})
        self.now += timedelta(seconds=2 * bool(running))
        return bool(running)

    def tick(self, limit, crash=None):
        """One step, or failing that let pods finish or time pass. False once `limit` is reached at rest."""
        decision = self.step(crash)
        if decision.actions or self.finish_pods():
            return True
        assert decision.wake_at is None or decision.wake_at > self.now, "the operator would spin"
        if decision.wake_at is None or decision.wake_at > limit:
            self.now = max(self.now, limit)
            return False
        self.now = decision.wake_at
        return True

    def wait(self, **duration):
        limit = self.now + timedelta(**duration)
        for _ in range(MAX_STEPS):
            if not self.tick(limit):
                return self
        raise AssertionError("the operator never comes to rest")

    def until(self, condition):
        for _ in range(MAX_STEPS):
            if condition():
                return self
            self.tick(self.now + timedelta(minutes=1))
        raise AssertionError("it never happened")

    def run_again(self, *nodes):
        self.request = f"{self.now}/{self.status.runs}" + (f" nodes={','.join(nodes)}" if nodes else "")
        return self.until(lambda: self.status.last_handled_request == self.request)

    # What it did

    @property
    def ready(self):
        condition = self.status.condition("Ready")
        return (condition.status, condition.reason) if condition else None

    @property
    def verdicts(self):
        return {name: report.verdict.value for name, report in self.reports.items()}

    def taints(self, key=KEYS.unhealthy):
        return {name: taint.get("value") for name, node in self.nodes.items() if (taint := node.taint(key))}

    def tested(self, since=0):
        """The nodes that have been in an MPIJob."""
        return {name for task in self.created[since:] if task.is_job for name in task.nodes}


def slow_link(node, rail=2):
    return {"kind": "link-speed", "node": gpu(node), "rail": rail, "gbps": 100}


def slow_nic(node):
    return {"kind": "nic-slow", "node": gpu(node), "rail": 5, "factor": 0.5}


def settled(*arguments, **options):
    return Paper(*arguments, **{"minHealthy": "50%"} | options).wait(seconds=0)
