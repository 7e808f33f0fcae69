"""Failures that were put down to "this node or a switch", once that switch has been named."""

from collections import defaultdict

from trainready.api.open_findings import impairs
from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.spec import CheckSpec
from trainready.checks.cluster import Reports
from trainready.checks.registry import RELEASING
from trainready.findings import Reason
from trainready.reconcile.health.lifecycle import blame_switch
from trainready.reconcile.health.results import amend

_SYMPTOMS = {
    Reason.RAIL_SLOW: (Reason.BUS_BANDWIDTH_LOW,),
    Reason.RAIL_DOWN: (Reason.BUS_BANDWIDTH_LOW, Reason.NCCL_FAILED),
    Reason.UPLINK_SLOW: (Reason.BUS_BANDWIDTH_LOW,),
}


def _explains(fault: NodeFinding, doubt: NodeFinding) -> bool:
    if not (doubt.ambiguous and doubt.stage is RELEASING.name and doubt.reason in _SYMPTOMS[fault.reason]):
        return False
    if fault.reason is Reason.UPLINK_SLOW and doubt.shows_in != "RingAcrossBlocks":
        return False
    return fault.rail in (None, doubt.rail) or (doubt.rail is None and doubt.device is None)


def _given_way(spec: CheckSpec, report: ReportStatus, fault: NodeFinding) -> ReportStatus:
    """The report with the switch's finding in the place of the doubts, so that it ends when that one does."""
    doubts = [found for found in report.findings if _explains(fault, found)]
    if not doubts:
        return report
    result = report.result(RELEASING.name)
    stored = [f for f in (result.findings if result else ()) if f.reason is fault.reason and f.block]
    # It keeps the time at which the switch was last named, since a doubt does not show that the fault lasts.
    latest = max((*stored, *doubts), key=lambda found: found.seen.timestamp() if found.seen else 0)
    kept = (stored or [fault])[0].replace(run=latest.run, not_retested=latest.not_retested)
    once = iter([kept])
    report = amend(spec, report, lambda f: next(once, None) if f in stored or _explains(fault, f) else f)
    if report.life.cause in {doubt.reason for doubt in doubts}:
        report = blame_switch(report, fault.reason)
    return report


def explained_by_switches(spec: CheckSpec, reports: Reports) -> Reports:
    """The reports whose doubts a fault of their block explains, whether or not the node can be retested.

    A fault that a node of the block has since shown to be repaired explains nothing.
    """
    faults: dict[tuple[str, Reason], NodeFinding] = {}
    for report in reports.values():
        for found in report.findings:
            if found.block and found.stage is RELEASING.name and found.reason in _SYMPTOMS and impairs(found):
                known = faults.setdefault((found.block, found.reason), found)
                if found.seen and known.seen and found.seen > known.seen:
                    faults[found.block, found.reason] = found
    behind: dict[str | None, list[str]] = defaultdict(list)
    for name, report in reports.items() if faults else ():
        behind[report.block].append(name)
    changed: Reports = {}
    for (block, reason), fault in faults.items():
        repairs = filter(None, (reports[name].recovered.get(reason) for name in behind[block]))
        if not any(fault.seen and time > fault.seen for time in repairs):
            changed |= {n: _given_way(spec, changed.get(n, reports[n]), fault) for n in behind[block]}
    return changed
