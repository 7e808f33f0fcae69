"""The fleet's findings and areas, summed up within the size of a status."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from trainready.api.report import NodeFinding, ReportStatus
from trainready.api.status import MAX_FINDINGS, GroupedFinding
from trainready.findings import Area, Finding, Reason, Scope, area_of, one_line
from trainready.reconcile.health.results import areas_of

Answer = tuple[str, str, str]
"""A condition's status, reason and message."""

NODES_LISTED = 5
MAX_FINDINGS_BYTES = 16_000
_HARDWARE = (Area.GPUS, Area.LINKS, Area.FABRIC)


def _grouped(finding: Finding, nodes: list[str]) -> GroupedFinding:
    fields = {name: getattr(finding, name) for name in Finding.model_fields}
    if len(nodes) > 1:
        fields |= {"node": None, "workloads": None}
    return GroupedFinding(
        **fields, count=max(1, len(nodes)), nodes=tuple(sorted(nodes)[:NODES_LISTED]) or None
    )


def group_findings(reports: Mapping[str, ReportStatus], general: Iterable[Finding]) -> list[GroupedFinding]:
    """A node's own failures keep their own entries while there is room. The rest is grouped by cause."""
    own = sum(_stands_alone(found) for report in reports.values() for found in report.findings)
    groups: dict[tuple[object, ...], tuple[Finding, list[str]]] = {}
    for name in sorted(reports):
        for found in reports[name].findings:
            key: tuple[object, ...] = (found.reason, found.severity, found.scope, found.block, found.fix)
            key += (found.action,)
            if _stands_alone(found) and own <= MAX_FINDINGS - 4:
                key += (name, found.device)
            elif found.scope is not Scope.NODE:
                key += (
                    found.rail if found.block else None,
                    found.message if found.scope is Scope.CONFIG else "",
                )
            elif found.reason is Reason.NOT_MEASURED:
                key += (found.message.partition(":")[0],)
            nodes = groups.setdefault(key, (found, []))[1]
            if nodes[-1:] != [name]:
                nodes.append(name)
    entries = [_grouped(found, []) for found in general] + [_grouped(*group) for group in groups.values()]
    return sorted(entries, key=lambda entry: (entry.rank[0], entry.scope is not Scope.CONFIG, entry.rank[1]))


def _stands_alone(found: NodeFinding) -> bool:
    return found.fails and found.scope is Scope.NODE and not found.shared


def worst_findings(entries: list[GroupedFinding]) -> tuple[GroupedFinding, ...]:
    kept, room = [], MAX_FINDINGS_BYTES
    for entry in entries[:MAX_FINDINGS]:
        room -= len(entry.model_dump_json(exclude_none=True).encode())
        if room >= 0:
            kept.append(entry)
    return tuple(kept)


def where(entry: GroupedFinding) -> str:
    nodes = entry.nodes or ()
    if entry.block:
        return entry.block
    return f"{entry.count} nodes" if entry.count > 2 else " and ".join(nodes)


def _fails(entry: GroupedFinding, area: Area) -> bool:
    """Whether the finding fails this area. A template's fault fails no condition about hardware."""
    own = area_of(entry.reason)
    if entry.scope is Scope.CONFIG and own:
        return entry.fails and (area is Area.POD_SPEC or (area is own and own not in _HARDWARE))
    return entry.fails and area is own


def area_answers(
    entries: list[GroupedFinding], reports: Mapping[str, ReportStatus], selected: int, now: datetime
) -> dict[str, Answer]:
    """Each area's condition. A node counts as measured while a result that covers the area holds."""
    alike = Counter(
        frozenset().union(*(areas_of(result) for result in report.results if result.holds(now)))
        for report in reports.values()
    )
    measured = {area: sum(count for areas, count in alike.items() if area in areas) for area in Area}
    return {area.value: _area_answer(area, entries, measured[area], selected) for area in Area}


def _area_answer(area: Area, entries: list[GroupedFinding], measured: int, selected: int) -> Answer:
    failures = [entry for entry in entries if _fails(entry, area)]
    if failures:
        first, more = failures[0], f" (and {len(failures) - 1} more)" if len(failures) > 1 else ""
        return "False", first.reason.value, one_line(f"{where(first)}: {first.message}{more}", 600)
    if not measured:
        return "Unknown", Reason.NOT_MEASURED.value, "No node has a current measurement"
    return "True", "Passed", f"No failure on the {measured} of {selected} nodes that were measured"
