"""Collecting a fleet's reports one by one. Only those that get a section of the page are kept whole."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime

from trainready.api.names import TaintKeys
from trainready.api.report import ReportStatus, Verdict
from trainready.checks.pool import Likeness, likeness
from trainready.facts.host import HostFacts
from trainready.facts.node import Node
from trainready.facts.packed import unpack
from trainready.rules.baseline import Baseline, learn
from trainready.topology.labels import block_of
from trainready.views.check import CheckView
from trainready.views.finding_groups import FindingGroups, cause_key
from trainready.views.fleet import FleetView, fleet_of
from trainready.views.node.details import NodeDetails, details_of
from trainready.views.rows import NodeRow, node_row, with_report
from trainready.views.words import natural

LIKE_NODES = 16
MAX_UNHEALTHY_SECTIONS = 500
# Nodes behind one switch, or with one fault in their template, all show the same evidence.
MAX_SECTIONS_OF_A_CAUSE = 4
MAX_OTHER_SECTIONS = 100


class FleetCollector:
    """Builds one check's `FleetView`. Add all nodes first, and then their reports."""

    def __init__(self, check: CheckView, keys: TaintKeys, now: datetime) -> None:
        self.check, self._keys, self._now = check, keys, now
        self._kinds: dict[str, Likeness] = {}
        self._rows: dict[str, NodeRow] = {}
        self._causes = FindingGroups()
        self._kept: dict[str, tuple[ReportStatus, Likeness]] = {}
        self._kept_for: Counter[object] = Counter()
        self._hosts: dict[tuple[Likeness, bool], list[str]] = defaultdict(list)

    def add_node(self, node: Node) -> None:
        spec = self.check.spec
        if self.check.valid and spec.node_selector.matches(node.labels):
            row = node_row(node, self.check.name, self._keys, self._now)
            self._rows[node.name] = row.replace(block=block_of(node, spec.fabric.block_label))
            self._kinds[node.name] = likeness(node, None)

    def add_report(self, name: str, report: ReportStatus) -> None:
        row = self._rows[name] = with_report(self._rows.get(name) or NodeRow(name=name), report, self._now)
        for found in report.findings:
            self._causes.add(name, found)
        model, instance_type = self._kinds.get(name, (None, None))
        kind = self._kinds[name] = (model or report.gpu_model, instance_type)
        hosts = self._hosts[kind, bool(row.reasons)]
        if report.evidence.host and len(hosts) < LIKE_NODES:
            hosts.append(report.evidence.host)
        if row.reasons and self._has_room(report):
            self._kept[name] = report, kind

    def _has_room(self, report: ReportStatus) -> bool:
        limits: Mapping[object, int] = (
            {"unhealthy": MAX_UNHEALTHY_SECTIONS}
            if report.verdict is Verdict.UNHEALTHY
            else {"other": MAX_OTHER_SECTIONS, cause_key(report.findings[0]): MAX_SECTIONS_OF_A_CAUSE}
        )
        room = all(self._kept_for[key] < limit for key, limit in limits.items())
        self._kept_for.update(limits.keys() if room else ())
        return room

    def fleet(self) -> FleetView:
        return fleet_of(self.check, self._rows, self._causes, self._now)

    def _baseline(self, kind: Likeness) -> Baseline:
        """What such nodes have, from those without findings, if any."""
        packed = self._hosts[kind, False] or self._hosts[kind, True]
        return learn(filter(None, (unpack(HostFacts, one) for one in packed)))

    def node_details(self) -> list[NodeDetails]:
        """The kept nodes, Unhealthy first."""
        baseline = {kind: self._baseline(kind) for kind in {kind for _, kind in self._kept.values()}}
        kept = [
            details_of(self.check, self._rows[name], report, baseline[kind], self._rows, self._now)
            for name, (report, kind) in self._kept.items()
        ]
        kept.sort(key=lambda d: (d.node.verdict is not Verdict.UNHEALTHY, not d.fails, natural(d.node.name)))
        return kept
