"""The metrics that say how much of a fleet has been tested lately, and what turns between jobs are doing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from trainready.api.report import NodeState, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.checks.registry import RELEASING
from trainready.reconcile.turns.claims import stale_at

TURN_GAUGES = {
    "coverage_ratio": (
        "The share of nodes with an NCCL pass within maxAge, of those that can run it.",
        "check",
    ),
    "gpus": ("GPUs of the selected nodes.", "check"),
    "nodes_due": ("Nodes under suspicion, or with no pass within half of maxAge.", "check"),
    "nodes_reserved": ("Busy nodes that get a turn when their job ends.", "check"),
    "nodes_held": ("Nodes that are in their turn between two jobs.", "check"),
    "turns_paused": ("1 while no turn starts because the API server has refused a pod.", "check"),
}


@dataclass(frozen=True)
class TurnCounts:
    reserved: int = 0
    held: int = 0
    paused: bool = False
    gpu_seconds: float = 0


def turn_values(
    spec: CheckSpec, reports: Collection[ReportStatus], turns: TurnCounts, now: datetime
) -> Iterator[tuple[str, float]]:
    if testable := [report for report in reports if report.life.state is not NodeState.PROBE_ONLY]:
        results = (report.current(RELEASING.name, now) for report in testable)
        yield "coverage_ratio", sum(bool(one and one.outcome == "Passed") for one in results) / len(testable)
    yield "gpus", sum(report.gpus or 0 for report in reports)
    yield "nodes_due", sum(bool(report.suspicion) or stale_at(spec, report) <= now for report in testable)
    yield "nodes_reserved", turns.reserved
    yield "nodes_held", turns.held
    yield "turns_paused", turns.paused
