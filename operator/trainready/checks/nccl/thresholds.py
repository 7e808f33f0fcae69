"""A node's stored NCCL figures, judged again after an edit of spec.thresholds."""

from dataclasses import replace

from trainready.api.open_findings import as_node_finding, in_order, with_findings
from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.status import Stage
from trainready.api.units import gigabytes
from trainready.checks.base import Update, Updates
from trainready.checks.cluster import Reports
from trainready.checks.nccl.oversubscription import remembered_percent
from trainready.checks.pool import Pool
from trainready.findings import Reason, finding
from trainready.rules.nccl.floors import Floors, uplink_share
from trainready.rules.nccl.results import rate

_SLOW_RINGS = (Reason.BUS_BANDWIDTH_LOW, Reason.RAIL_SLOW, Reason.UPLINK_SLOW)


def _under(reason: Reason, what: str, figure: float, floor: float, field: str) -> NodeFinding:
    """The finding for a stored figure under a new threshold. One figure blames no node until a retest."""
    message = f"Its last {what} reached {rate(figure)}, under the {rate(floor)} of spec.thresholds.{field}"
    low = finding(reason, message, observed=rate(figure), expected=rate(floor))
    return as_node_finding(low).replace(ambiguous=True, by_threshold=True)


def _figures(pool: Pool, name: str, report: ReportStatus, floors: Floors) -> Update:
    """The report with its stored NCCL figures held against the present floors."""
    spec, figures, result = pool.spec, report.measurements, report.measurement(Stage.TRIALS)
    if result is None:
        return Update(report)
    first, ring, alone = spec.nccl.collectives[0], figures.bus_bandwidth, figures.node_bus_bandwidth
    best = next((nodes for t in report.trials for figure, nodes in t.rings(name) if figure == ring), None)
    floor = floors.together(first, across_blocks=best is None or pool.topology.may_cross(best))

    def now_passes(found: NodeFinding) -> bool:
        limits = dict.fromkeys(_SLOW_RINGS, (spec.thresholds.bus_bandwidth, floor))
        limits[Reason.NODE_BANDWIDTH_LOW] = spec.thresholds.node_bus_bandwidth, floors.node
        if found.reason not in limits or found.observed is None:
            return False
        fixed, least = limits[found.reason]
        return bool(fixed or found.by_threshold) and gigabytes(found.observed) >= round(least)

    kept = [found for found in result.findings if not now_passes(found)]
    passed = any(found.reason in _SLOW_RINGS for found in result.findings if found not in kept)
    still_open, new = {found.reason for found in kept}, []
    if spec.thresholds.bus_bandwidth and ring and ring < floor and still_open.isdisjoint(_SLOW_RINGS):
        new.append(_under(Reason.BUS_BANDWIDTH_LOW, "ring", ring, floor, "busBandwidth"))
    slow_alone = alone and alone < floors.node and Reason.NODE_BANDWIDTH_LOW not in still_open
    if spec.thresholds.node_bus_bandwidth and alone and slow_alone:
        what = "all-reduce inside the node"
        new.append(_under(Reason.NODE_BANDWIDTH_LOW, what, alone, floors.node, "nodeBusBandwidth"))
    if passed:
        result = result.replace(ruled_out=in_order([*result.ruled_out, Reason.BUS_BANDWIDTH_LOW]))
    figures = figures.replace(
        expected_bus_bandwidth=round(floor, 1) if ring and floor else None,
        expected_node_bus_bandwidth=round(floors.node, 1) if alone and floors.node else None,
        floor_origin=floors.origins[first] if ring else figures.floor_origin,
    )
    report = with_findings(spec, name, report.replace(measurements=figures), result, kept, new)
    return Update(report, owes_test=bool(new))


def by_new_thresholds(pool: Pool, reports: Reports) -> Updates:
    spec, measured = pool.spec, [report.measurements for report in reports.values()]
    rails = {e.rail for r in reports.values() for e in r.gpu_nic_map if e.granted and e.rail is not None}
    rings = [(spec.nccl.collectives[0], m.bus_bandwidth) for m in measured if m.bus_bandwidth]
    nodes = [m.node_bus_bandwidth for m in measured if m.node_bus_bandwidth]
    percent = remembered_percent(reports.values())
    floors = pool.floors(spec, rails, rings=rings, nodes=nodes)
    floors = replace(floors, uplink_share=uplink_share(spec, percent))
    return {name: _figures(pool, name, report, floors) for name, report in reports.items()}
