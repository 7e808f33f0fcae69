"""What `step` is given: a snapshot of the API, as far as one check is concerned."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from trainready.api.machine import MachineHistory
from trainready.api.spec import Selector
from trainready.api.status import Stage
from trainready.checks.base import Planned
from trainready.checks.cluster import ClusterView
from trainready.checks.task_status import Live
from trainready.checks.watcher import Watchers
from trainready.facts.node import Node
from trainready.reconcile.jobs import Jobs
from trainready.reconcile.turn_view import TurnView


@dataclass(frozen=True)
class Refusal:
    """The API server would not let a node be marked."""

    message: str
    retry_at: datetime


@dataclass(frozen=True)
class Backlog:
    """Tasks that are planned and not started. Planning looks at the whole fleet, so it is done in batches.

    This is only a cache: without it, the next step plans again.
    """

    round: tuple[str, Stage, int]
    tasks: tuple[Planned, ...]
    unplanned: int
    """Nodes that the round will test after these."""
    total: int


Deadlines = Mapping[str, tuple[Live, datetime]]
"""Tasks that had not ended, as they were then, and until when that holds. Like the backlog, only a cache."""


@dataclass(frozen=True)
class State(ClusterView):
    live: Mapping[str, Live] = field(default_factory=dict)
    """This check's tasks, by name."""
    locked: Collection[str] = frozenset()
    """Nodes under active test by another check."""
    starting_elsewhere: int = 0
    """Workers of other checks' jobs that wait for the mpi-operator."""
    checks: Mapping[str, Selector | None] = field(default_factory=dict)
    """The other checks, each with its selector if it could take over a taint."""
    unselected: Collection[Node] = ()
    """Other nodes, which may still carry this check's marks."""
    refusals: Mapping[str, Refusal] = field(default_factory=dict)
    """Nodes to leave as they are for now, so that they hold up nothing else."""
    turns: TurnView = field(default_factory=TurnView)
    histories: Mapping[str, MachineHistory] | None = field(default_factory=dict)
    """Every machine's history, by its object's name. None while the API server refuses to store them."""
    backlog: Backlog | None = None
    watchers: Watchers = field(default_factory=Watchers)
    deadlines: Deadlines = field(default_factory=dict)
    review_at: datetime | None = None
    """Verdicts and marks are known to be up to date until this time. None after any change to a node."""
    reassigned: Collection[str] = frozenset()
    """Nodes whose workloads have changed, or on which a job has failed, since the last step."""
    jobs: Jobs = field(default_factory=Jobs)
    jobs_on: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The jobs of each node's `workloads`."""
    requested_jobs: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The nodes of each job that the run in progress was requested for."""

    @property
    def all_nodes(self) -> tuple[Node, ...]:
        return (*self.nodes.values(), *self.unselected)
