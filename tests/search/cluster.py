"""The real operator's `step` over an in-memory cluster whose MPIJobs measure a World.

The operator plans each job, writes its manifest, reads its log and taints the nodes. This module only prints
the log for the steps that the manifest lists. Every probe finds a sound node, so a fault shows only in NCCL.
"""

import random
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from tests.reconcile.fake_cluster import KEYS, FakeCluster
from tests.search.launcher import Launcher
from trainready.api.open_findings import blames_node, impairs
from trainready.api.report import NodeFinding, Verdict
from trainready.api.trial import Purpose
from trainready.reconcile import actions

BLOCK_LABEL = "topology.trainready.io/block"
_PROBES = {}
"""What each kind of probe prints, which is the same on every node."""


class Job(NamedTuple):
    round: int
    purpose: Purpose
    members: tuple[str, ...]
    tries: int
    """How long it ran, in tries one after another."""


@dataclass
class Outcome:
    """What a user sees after a run."""

    jobs: list[Job]
    failures: dict[str, list[NodeFinding]]
    """By node, for the nodes that have any."""
    healthy: set[str]
    tainted: set[str]
    """The nodes with either taint."""

    @property
    def rounds(self):
        return len({job.round for job in self.ran})

    @property
    def tests(self):
        """One for each node in each job."""
        return sum(len(job.members) for job in self.ran)

    @property
    def named(self):
        return set(self.failures)

    @property
    def found_at_fault(self):
        """The nodes that are blamed for a fault of their own."""
        return {name for name, failures in self.failures.items() if any(map(blames_node, failures))}

    @property
    def impaired(self):
        """The nodes behind a switch or an uplink that is blamed."""
        return {name for name, failures in self.failures.items() if any(map(impairs, failures))}


class WorldCluster(FakeCluster):
    """Its check is suspended, so that it runs only on request, and no taint budget hides a wrong taint."""

    def __init__(self, world, group_size=8, **spec):
        self.world, self.ran = world, []
        spec |= {"suspend": True, "nccl": {"groupSize": group_size}, "remediation": {"maxTainted": "100%"}}
        super().__init__(len(world.names), **spec)
        self.fleet["neighbors"] = world.neighbors
        # The operator draws its groups by the run's ID, which depends on the time.
        self.now += timedelta(seconds=random.Random(world.seed).randrange(10**6))
        for name in world.names:
            self.label(name, BLOCK_LABEL, world.label(name))

    def _output(self, task, manifest):
        if not task.is_job:
            return self._probe(task, manifest)
        self.world.begin_job()
        launcher = Launcher.of(manifest, self.world.measure)
        self.ran.append(Job(task.round, task.purpose, task.nodes, launcher.clock))
        return launcher.log()

    def _probe(self, task, manifest):
        """What the first node's probe printed, with this node's own switches."""
        key = task.stage, self.world.neighbors
        if key not in _PROBES:
            first = replace(task, nodes=(self.world.names[0],))
            _PROBES[key] = super()._output(first, manifest)
        return _PROBES[key]

    def apply(self, action):
        """Skips a report's slow trip through JSON, which tests/reconcile shows to lose nothing."""
        if isinstance(action, actions.SaveReport):
            self.reports[action.node] = action.status
        else:
            super().apply(action)

    def run(self, nodes=()):
        """One requested run, of these nodes or of all."""
        self.ran = []
        self.run_again(*sorted(nodes))
        failures = {name: [f for f in report.findings if f.fails] for name, report in self.reports.items()}
        return Outcome(
            self.ran,
            {name: found for name, found in failures.items() if found},
            {name for name, report in self.reports.items() if report.verdict is Verdict.HEALTHY},
            self.taints().keys() | self.taints(KEYS.impaired).keys(),
        )
