"""The findings of all nodes, grouped by cause."""

from collections import defaultdict
from datetime import datetime

from pydantic import Field

from trainready.api.report import NodeFinding
from trainready.api.status import CheckStatus
from trainready.api.units import Time
from trainready.findings import Finding, Model, Scope
from trainready.views.words import natural


class Occurrence(Model):
    """A cause as it shows on one node."""

    node: str
    message: str
    device: str | None = None
    rail: int | None = None
    observed: str | None = None
    expected: str | None = None
    seen: Time | None = None
    not_retested: str | None = None


class FindingGroup(Finding):
    """Findings with one reason and one fix. Its message is the first node's."""

    nodes: tuple[str, ...] = ()
    occurrences: tuple[Occurrence, ...] = Field(default=(), serialization_alias="sightings")

    @property
    def common(self) -> bool:
        """Whether one message covers all its nodes."""
        alike = len(self.nodes) > 1 and len({seen.message for seen in self.occurrences}) == 1
        return alike or self.scope in (Scope.FABRIC, Scope.CONFIG)

    @property
    def times(self) -> list[datetime]:
        """When it was last seen on its nodes, oldest first."""
        return sorted({seen.seen for seen in self.occurrences if seen.seen})

    @property
    def not_retested(self) -> dict[str, list[str]]:
        """Each reason why its test has not been repeated, with the nodes."""
        nodes: dict[str, dict[str, None]] = defaultdict(dict)
        for seen in self.occurrences:
            if seen.not_retested:
                nodes[seen.not_retested][seen.node] = None
        return {why: list(names) for why, names in nodes.items()}


def cause_key(found: Finding) -> tuple[object, ...]:
    place = (found.block, found.rail) if found.block else None
    words = found.message if found.scope is Scope.CONFIG else None
    return found.reason, found.severity, found.scope, found.fix, found.action, place, words


class FindingGroups:
    """Collects findings, one report after another."""

    def __init__(self) -> None:
        self._groups: dict[tuple[object, ...], tuple[Finding, list[Occurrence]]] = {}

    def add(self, node: str, found: NodeFinding) -> None:
        seen = Occurrence.model_validate(dict(found) | {"node": node})
        self._groups.setdefault(cause_key(found), (found, []))[1].append(seen)

    def worst_first(self, status: CheckStatus) -> tuple[FindingGroup, ...]:
        """The groups, and the findings that belong to no node, which only the check's status holds."""
        general: list[tuple[Finding, list[Occurrence]]] = [(f, []) for f in status.findings if not f.nodes]
        causes = []
        for first, occurrences in (*general, *self._groups.values()):
            fields = {name: getattr(first, name) for name in Finding.model_fields} | {"workloads": None}
            if len(occurrences) > 1:
                fields |= {"node": None, "device": None, "rail": first.rail if first.block else None}
            ordered = tuple(sorted(occurrences, key=lambda seen: natural(seen.node)))
            nodes = tuple(dict.fromkeys(seen.node for seen in ordered))
            causes.append(FindingGroup(**fields, nodes=nodes, occurrences=ordered))
        return tuple(sorted(causes, key=lambda c: (c.rank[0], c.scope is not Scope.CONFIG, c.rank[1])))
