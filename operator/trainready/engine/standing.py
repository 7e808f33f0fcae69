"""A node's standing findings: what a test adds to them, and what it clears."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime

from trainready.api.report import NodeFinding, Progress, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import Run, Stage
from trainready.findings import Area, Assessment, Finding, Reason, Scope, Severity, finding

MAX_FINDINGS = 8
MAX_PER_REASON = 4

# An area counts as measured once the test that is at its heart has given an answer.
_MEASURES = {
    (Stage.HOST_PROBE, Reason.GPU_MISSING): Area.GPUS,
    (Stage.HOST_PROBE, Reason.LINK_DOWN): Area.LINKS,
    (Stage.POD_PROBE, Reason.MEMLOCK_LIMITED): Area.POD_SPEC,
    (Stage.POD_PROBE, Reason.NIC_MISALIGNED): Area.TOPOLOGY,
    (Stage.TRIALS, Reason.NODE_BANDWIDTH_LOW): Area.GPUS,
    (Stage.TRIALS, Reason.GDR_OFF): Area.GDR,
    (Stage.TRIALS, Reason.BUS_BANDWIDTH_LOW): Area.BANDWIDTH,
    (Stage.TRIALS, Reason.RAIL_SLOW): Area.FABRIC,
}


def as_node_finding(found: Finding) -> NodeFinding:
    return found if isinstance(found, NodeFinding) else NodeFinding.model_construct(**dict(found))


def says_why_unknown(found: Finding) -> bool:
    """As against a note that the tests cover only part of a node."""
    return found.reason is Reason.NOT_MEASURED and found.severity is not Severity.INFO


def with_severities(spec: CheckSpec, findings: Iterable[Finding]) -> list[NodeFinding]:
    """Ignore cannot make an unmeasured node count, so it does not hide why the node is Unknown either."""
    kept = []
    for found in findings:
        severity = spec.severity.get(found.reason)
        if severity and severity != "Ignore":
            kept.append(as_node_finding(found.but(severity=Severity(severity))))
        elif severity is None or says_why_unknown(found):
            kept.append(as_node_finding(found))
    return kept


def worst(findings: Iterable[NodeFinding]) -> tuple[NodeFinding, ...]:
    seen: Counter[Reason] = Counter()
    kept = []
    for found in sorted(findings, key=lambda f: (f.rank, bool(f.ambiguous), f.rail or 0, f.device or "")):
        seen[found.reason] += 1
        if seen[found.reason] <= MAX_PER_REASON:
            kept.append(found)
    return tuple(kept[:MAX_FINDINGS])


def blames_node(found: NodeFinding) -> bool:
    return found.fails and found.scope is Scope.NODE and not found.shared and not found.ambiguous


def fences(found: NodeFinding) -> bool:
    return found.fails and found.scope is Scope.FABRIC and not found.shared and not found.ambiguous


def failed_in(run: Run, report: ReportStatus) -> bool:
    return any(f.fails and f.run == run.id and f.scope is not Scope.WORKLOAD for f in report.findings)


def progress_in(run: Run, report: ReportStatus | None) -> Progress | None:
    return report.progress if report and report.progress and report.progress.run == run.id else None


def may_go_on(run: Run, report: ReportStatus | None, after: Stage) -> bool:
    """A node that fails one stage stays out of the later ones, where it would only slow its partners."""
    progress = progress_in(run, report)
    if report is None or progress is None:
        return False
    return (
        progress.active and after in progress.finished and not progress.problem and not failed_in(run, report)
    )


def not_measured(problem: str) -> Assessment:
    return Assessment((finding(Reason.NOT_MEASURED, problem[0].upper() + problem[1:]),))


def merge(
    spec: CheckSpec,
    run: Run,
    name: str,
    report: ReportStatus,
    assessment: Assessment,
    now: datetime,
    also_clears: Collection[Stage] = (),
) -> ReportStatus:
    """The report after this stage's test. A failure stands until the test that made it can rule it out."""
    earlier = {(f.identity, f.scope): f for f in report.findings if f.stage}
    fresh = {}
    for found in with_severities(spec, assessment.findings):
        old = earlier.get((found.identity, found.scope))
        if old and found.ambiguous and not old.ambiguous:
            found = old  # Too few partners to convict again takes nothing from the conviction.
        fresh[found.identity, found.scope, found.message] = found.but(
            node=name if found.scope is Scope.NODE or found.scope is Scope.WORKLOAD else None,
            stage=run.stage,
            run=run.id,
            since=old.since if old else run.start_time,
            seen=run.start_time,
            shared=None,
        )
    replaced = {key[:2] for key in fresh}
    hold = report.backoff.hold_until
    held = hold is not None and now < hold and run.request is None

    def stands(found: NodeFinding) -> bool:
        if (found.identity, found.scope) in replaced:
            return False
        if found.stage != run.stage and found.stage not in also_clears:
            return True
        if found.reason is Reason.NOT_MEASURED:
            return found.stage != run.stage
        if not found.fails and found.stage == run.stage:
            return False
        return found.reason not in assessment.decided or (held and blames_node(found))

    areas = {
        area for (stage, key), area in _MEASURES.items() if stage == run.stage and key in assessment.decided
    }
    ended = {f.reason for f in report.findings if f.stage and f.is_common and not stands(f)}
    ended -= {found.reason for found in fresh.values()}
    return report.but(
        recovered=report.recovered | dict.fromkeys(ended, run.start_time),
        findings=worst([*filter(stands, report.findings), *fresh.values()]),
        measured=tuple(area for area in Area if area in areas or area in report.measured),
    )
