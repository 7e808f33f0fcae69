"""Failures that are not one node's own: when they are shared, and when a peer's recovery ends them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.status import Stage
from trainready.engine.state import Reports, State
from trainready.findings import Area, Reason, Scope
from trainready.search import is_shared

_SHOWS = {Stage.POD_PROBE: {Area.POD_SPEC}, Stage.TRIALS: {Area.GDR, Area.BANDWIDTH}}


def _had(report: ReportStatus, stage: Stage) -> bool:
    return not _SHOWS[stage].isdisjoint(report.measured) or any(
        found.fails and found.stage is stage for found in report.findings
    )


def shared_reasons(reports: Sequence[ReportStatus], like: int) -> dict[Reason, tuple[int, int]]:
    """Each reason that most like nodes fail for, with how many fail, and out of how many.

    Nodes that were too busy for a test say nothing about it. If they counted, a bad template or threshold
    would get every idle node of a busy fleet blamed.
    """
    counts: Counter[Reason] = Counter()
    stages: dict[Reason, set[Stage | None]] = {}
    for report in reports:
        failures = [
            found
            for found in report.findings
            if found.fails
            and found.stage
            and not found.ambiguous
            and found.scope in (Scope.NODE, Scope.FABRIC)
        ]
        counts.update({found.reason for found in failures})
        for found in failures:
            stages.setdefault(found.reason, set()).add(found.stage if found.scope is Scope.NODE else None)
    shared = {}
    for reason, count in counts.items():
        total = max(
            sum(_had(report, stage) for report in reports) if stage in _SHOWS else like
            for stage in stages[reason]
        )
        if is_shared(count, total):
            shared[reason] = count, total
    return shared


def marked_shared(report: ReportStatus, common: Mapping[Reason, object]) -> ReportStatus:
    """When a shared fault ends, nodes not yet retested must not inherit the blame: they are owed a test."""
    if not any(found.shared or found.reason in common for found in report.findings):
        return report
    kept = [found for found in report.findings if not found.shared or found.reason in common]
    return report.but(
        findings=tuple(f.but(shared=True) if f.reason in common and f.fails and f.stage else f for f in kept),
        deferred=report.deferred or len(kept) < len(report.findings),
    )


def outlived(state: State, reports: Reports, now: datetime) -> Reports:
    """Among like nodes: those that cannot be retested, without the failures that a peer has recovered from.

    Otherwise one dead or busy node would keep a repaired switch fenced, or the gate shut, for weeks.
    """
    recovered: dict[tuple[Reason, str | None], datetime] = {}
    for report in reports.values():
        for reason, time in report.recovered.items():
            for key in ((reason, None), (reason, report.block)):
                recovered[key] = max(time, recovered.get(key, time))
    if not recovered:
        return {}

    def over(name: str, found: NodeFinding) -> bool:
        time = recovered.get((found.reason, found.block))
        if not (time and found.seen and found.seen < time and found.is_common):
            return False
        if found.stage is Stage.HOST_PROBE:
            return state.nodes[name].unreachable(now) is not None
        return not state.idle(name, now)

    return {
        name: report.but(findings=tuple(f for f in report.findings if f not in ended), deferred=True)
        for name, report in reports.items()
        if (ended := [found for found in report.findings if over(name, found)])
    }
