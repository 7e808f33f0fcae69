"""A node's standing findings: what a test adds to them, and what it clears."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime

from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.api.status import Run, Stage
from trainready.findings import Area, Assessment, Finding, Reason, Scope, Severity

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


def as_node_finding(finding: Finding) -> NodeFinding:
    return finding if isinstance(finding, NodeFinding) else NodeFinding.model_construct(**dict(finding))


def says_why_unknown(finding: Finding) -> bool:
    """As against a note that the tests cover only part of a node."""
    return finding.reason is Reason.NOT_MEASURED and finding.severity is not Severity.INFO


def with_severities(spec: CheckSpec, findings: Iterable[Finding]) -> list[NodeFinding]:
    """Ignore cannot make an unmeasured node count, so it does not hide why the node is Unknown either."""
    kept = []
    for finding in findings:
        severity = spec.severity.get(finding.reason)
        if severity and severity != "Ignore":
            kept.append(as_node_finding(finding.but(severity=Severity(severity))))
        elif severity is None or says_why_unknown(finding):
            kept.append(as_node_finding(finding))
    return kept


def worst(findings: Iterable[NodeFinding]) -> tuple[NodeFinding, ...]:
    seen: Counter[Reason] = Counter()
    kept = []
    for finding in sorted(findings, key=lambda f: (f.rank, bool(f.ambiguous), f.rail or 0, f.device or "")):
        seen[finding.reason] += 1
        if seen[finding.reason] <= MAX_PER_REASON:
            kept.append(finding)
    return tuple(kept[:MAX_FINDINGS])


def blames_node(finding: NodeFinding) -> bool:
    return finding.fails and finding.scope is Scope.NODE and not finding.shared and not finding.ambiguous


def fences(finding: NodeFinding) -> bool:
    return finding.fails and finding.scope is Scope.FABRIC and not finding.shared and not finding.ambiguous


def failed_in(run: Run, report: ReportStatus) -> bool:
    return any(f.fails and f.run == run.id and f.scope is not Scope.WORKLOAD for f in report.findings)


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
    for finding in with_severities(spec, assessment.findings):
        old = earlier.get((finding.identity, finding.scope))
        if old and finding.ambiguous and not old.ambiguous:
            finding = old  # Too few partners to convict again takes nothing from the conviction.
        fresh[finding.identity, finding.scope, finding.message] = finding.but(
            node=name if finding.scope is Scope.NODE or finding.scope is Scope.WORKLOAD else None,
            stage=run.stage,
            run=run.id,
            since=old.since if old else run.start_time,
            seen=run.start_time,
            shared=None,
        )
    replaced = {key[:2] for key in fresh}
    hold = report.backoff.hold_until
    held = hold is not None and now < hold and run.request is None

    def stands(finding: NodeFinding) -> bool:
        if (finding.identity, finding.scope) in replaced:
            return False
        if finding.stage != run.stage and finding.stage not in also_clears:
            return True
        if finding.reason is Reason.NOT_MEASURED:
            return finding.stage != run.stage
        if not finding.fails and finding.stage == run.stage:
            return False
        return finding.reason not in assessment.decided or (held and blames_node(finding))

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
