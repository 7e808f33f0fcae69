"""The runners of all checks, and which of them hears of each change in the cluster."""

from trainready.checks.task import Task
from trainready.controller.cluster import Cluster
from trainready.controller.runner import Runner
from trainready.facts.node import Node


class Runners(dict[str, Runner]):
    """Each check's runner, by the check's UID."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        cluster.node_cache.changed.append(self._node_changed)
        cluster.node_cache.reassigned.append(self._node_reassigned)
        cluster.node_cache.job_crashed.append(self._job_crashed)
        cluster.check_changed.append(self._check_changed)
        cluster.report_changed.append(self._report_changed)
        cluster.task_changed.append(self._task_changed)
        cluster.watchers_changed.append(self._watchers_changed)

    def _watchers_changed(self, check: str) -> None:
        for runner in self.values():
            if runner.name == check:
                runner.wake.set()

    def _node_changed(self, node: Node) -> None:
        for runner in self.values():
            runner.node_changed(node)

    def _node_reassigned(self, node: Node) -> None:
        for runner in self.values():
            runner.node_reassigned(node)

    def _job_crashed(self) -> None:
        for runner in self.values():
            runner.wake.set()

    def _check_changed(self, *_: object) -> None:
        for runner in self.values():
            runner.peers_changed()

    def _report_changed(self, old: str | None, new: str | None) -> None:
        if old and not new:
            for runner in self.values():
                runner.report_deleted(old)

    def _task_changed(self, task: Task) -> None:
        if task.holds_gpus:
            self.cluster.node_cache.demand_changed()
        for uid, runner in self.items():
            if uid == task.check_uid or (task.holds_gpus and runner.store.status.run):
                runner.wake.set()
