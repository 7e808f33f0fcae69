"""One check's answer, with a few fields for each node and the findings grouped by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from trainready.api.report import NodeFinding, ReportStatus, Verdict
from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus, Condition, LastRun, NodeCounts, Run
from trainready.api.units import Bandwidth, Time, seconds
from trainready.findings import Area, Finding, Model, Reason, Scope, Severity
from trainready.report.words import natural, span

OVERDUE = timedelta(minutes=10)
# Far more than a Lease lasts, since it is judged by another machine's clock.
SILENT = timedelta(minutes=2)
UNLABELLED_ROW = 32


class NoAnswer(Exception):
    """There is nothing to show. The message says why."""


@dataclass(frozen=True)
class Check:
    name: str
    generation: int
    spec: CheckSpec
    status: CheckStatus
    valid: bool = True
    """If not, `spec` holds the defaults."""
    operator_seen: datetime | None = None
    """When an operator last renewed its Lease, if that can be read."""

    def current(self, moment: datetime | None, now: datetime) -> bool:
        return moment is not None and (now - moment).total_seconds() < seconds(self.spec.max_age)


class Row(Model):
    """What is kept of one node's report."""

    name: str
    verdict: Verdict = Verdict.UNKNOWN
    block: str | None = None
    taints: tuple[str, ...] = ()
    reasons: tuple[Reason, ...] = ()
    """Of its failures and warnings."""
    rails: int = 0
    links_probed: bool = False
    """Within maxAge."""
    bus_bandwidth: Bandwidth | None = None
    expected_bus_bandwidth: Bandwidth | None = None
    last_test_time: Time | None = None
    """Unset until an NCCL test has run on it."""
    overruled: bool = False
    gpu_model: str | None = None
    software: str | None = None

    @property
    def state(self) -> str:
        """The verdict, or Warning for a healthy node that has one."""
        return "Warning" if self.verdict is Verdict.HEALTHY and self.reasons else self.verdict.value

    @property
    def slow(self) -> bool:
        return self.bus_bandwidth is not None and self.bus_bandwidth < (self.expected_bus_bandwidth or 0)


def row_of(check: Check, name: str, report: ReportStatus, taints: tuple[str, ...], now: datetime) -> Row:
    return Row(
        name=name,
        verdict=report.verdict,
        block=report.block,
        taints=taints,
        reasons=tuple(dict.fromkeys(f.reason for f in report.findings if f.severity is not Severity.INFO)),
        rails=max((entry.rail + 1 for entry in report.gpu_nic_map if entry.rail is not None), default=0),
        links_probed=Area.LINKS in report.measured and check.current(report.last_probe_time, now),
        bus_bandwidth=report.measurements.bus_bandwidth,
        expected_bus_bandwidth=report.measurements.expected_bus_bandwidth,
        # The pod probe sets the report's time too.
        last_test_time=report.last_test_time if report.trials else None,
        overruled=report.overruled is not None,
        gpu_model=report.gpu_model,
        software=report.software,
    )


class Sighting(Model):
    """A cause as it shows on one node."""

    node: str
    message: str
    device: str | None = None
    rail: int | None = None
    observed: str | None = None
    expected: str | None = None


class Cause(Finding):
    """Findings with one reason and one fix. Its message is the first node's."""

    nodes: tuple[str, ...] = ()
    sightings: tuple[Sighting, ...] = ()

    @property
    def common(self) -> bool:
        """Whether one message says it all, as against one for each node."""
        alike = len(self.nodes) > 1 and len({seen.message for seen in self.sightings}) == 1
        return alike or self.scope in (Scope.FABRIC, Scope.CONFIG)


def cause_key(found: Finding) -> tuple[object, ...]:
    place = (found.block, found.rail) if found.block else None
    words = found.message if found.scope is Scope.CONFIG else None
    return found.reason, found.severity, found.scope, found.fix, place, words


class Causes:
    """Groups findings as their reports go by."""

    def __init__(self) -> None:
        self._groups: dict[tuple[object, ...], tuple[Finding, list[Sighting]]] = {}

    def add(self, node: str, found: NodeFinding) -> None:
        seen = Sighting(
            node=node, **{key: getattr(found, key) for key in Sighting.model_fields if key != "node"}
        )
        self._groups.setdefault(cause_key(found), (found, []))[1].append(seen)

    def worst_first(self, status: CheckStatus) -> tuple[Cause, ...]:
        """With the findings that belong to no node, which only the check's status holds."""
        general: list[tuple[Finding, list[Sighting]]] = [(f, []) for f in status.findings if not f.nodes]
        causes = []
        for first, sightings in (*general, *self._groups.values()):
            fields = {name: getattr(first, name) for name in Finding.model_fields} | {"workloads": None}
            if len(sightings) > 1:
                fields |= {"node": None, "device": None, "rail": first.rail if first.block else None}
            ordered = tuple(sorted(sightings, key=lambda seen: natural(seen.node)))
            causes.append(
                Cause(**fields, nodes=tuple(dict.fromkeys(s.node for s in ordered)), sightings=ordered)
            )
        return tuple(sorted(causes, key=lambda c: (c.rank[0], c.scope is not Scope.CONFIG, c.rank[1])))


class Fleet(Model):
    check: str
    time: Time
    """When it was read."""
    ready: Condition | None
    areas: tuple[Condition, ...]
    caveats: tuple[str, ...]
    """Why the answer may be out of date."""
    counts: NodeCounts
    tested: int
    """Nodes whose NCCL tests gave an answer within maxAge."""
    max_age: str
    suspended: bool
    run: Run | None
    last_run: LastRun | None
    last_full_run_time: Time | None
    next_run_time: Time | None
    findings: tuple[Cause, ...]
    nodes: tuple[Row, ...]

    @property
    def fails(self) -> bool:
        return any(cause.fails for cause in self.findings)

    @property
    def last_run_was_full(self) -> bool:
        return self.last_run is not None and self.last_run.start_time == self.last_full_run_time

    @property
    def answer(self) -> str:
        words = {"True": "Ready", "False": "Not ready", "Unknown": "No answer yet"}
        return words[self.ready.status if self.ready else "Unknown"]

    def blocks(self) -> list[tuple[str, list[Row]]]:
        """Nodes without a block come last, in rows named after their first node."""
        groups: dict[str | None, list[Row]] = defaultdict(list)
        for row in self.nodes:
            groups[row.block].append(row)
        loose = groups.pop(None, [])
        rows = [loose[start : start + UNLABELLED_ROW] for start in range(0, len(loose), UNLABELLED_ROW)]
        named = sorted(((block or "", rows) for block, rows in groups.items()), key=lambda b: natural(b[0]))
        return named + [(f"from {row[0].name}", row) for row in rows]


def caveats(check: Check, now: datetime) -> Iterator[str]:
    status = check.status
    if check.operator_seen and now - check.operator_seen > SILENT:
        silence = span((now - check.operator_seen).total_seconds())
        yield f"The operator has shown no sign of life for {silence}, so this answer may be stale."
    elif status.observed_generation != check.generation:
        yield "The operator has not seen the check's latest spec. Is it running?"
    elif status.next_run_time and not status.run and now - status.next_run_time > OVERDUE:
        late = span((now - status.next_run_time).total_seconds())
        yield f"The next run is {late} overdue, so this answer may be stale. Is the operator running?"


def fleet_of(check: Check, rows: Mapping[str, Row], causes: Causes, now: datetime) -> Fleet:
    status = check.status
    verdicts = Counter(row.verdict.lower() for row in rows.values())
    return Fleet(
        check=check.name,
        time=now,
        ready=status.condition("Ready"),
        areas=tuple(condition for area in Area if (condition := status.condition(area))),
        caveats=tuple(caveats(check, now)),
        counts=NodeCounts(selected=len(rows), tainted=sum(bool(r.taints) for r in rows.values()), **verdicts),
        tested=sum(check.current(row.last_test_time, now) for row in rows.values()),
        max_age=check.spec.max_age,
        suspended=check.spec.suspend,
        run=status.run,
        last_run=status.last_run,
        last_full_run_time=status.last_full_run_time,
        next_run_time=status.next_run_time,
        findings=causes.worst_first(status),
        nodes=tuple(rows[name] for name in sorted(rows, key=natural)),
    )
