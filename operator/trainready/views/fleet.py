"""One check's answer, with a few fields for each node and the findings grouped by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

from trainready.api.status import Condition, LastRun, NodeCounts, Run
from trainready.api.units import Time
from trainready.findings import Area, Model
from trainready.rules.common import counted
from trainready.views.check import CheckView, advice_on, answer_of, caveats
from trainready.views.finding_groups import FindingGroup, FindingGroups
from trainready.views.rows import NodeRow
from trainready.views.words import natural, ranges

UNLABELLED_ROW = 32


class FleetView(Model):
    check: str
    time: Time
    """When it was read."""
    ready: Condition | None
    areas: tuple[Condition, ...]
    caveats: tuple[str, ...]
    """Why the answer may be out of date."""
    counts: NodeCounts
    tested: int
    """How many nodes have an NCCL result that still counts."""
    tested_condition: Condition | None
    max_age: str
    suspended: bool
    run: Run | None
    last_run: LastRun | None
    last_full_run_time: Time | None
    next_run_time: Time | None
    findings: tuple[FindingGroup, ...]
    nodes: tuple[NodeRow, ...]

    @property
    def fails(self) -> bool:
        return any(cause.fails for cause in self.findings)

    @property
    def last_run_was_full(self) -> bool:
        return self.last_run is not None and self.last_run.start_time == self.last_full_run_time

    @property
    def answer(self) -> str:
        return answer_of(self.ready)

    @property
    def advice(self) -> str | None:
        return advice_on(self.ready)

    @property
    def link_speeds(self) -> list[tuple[str, int]]:
        """Each rate of a node's slowest compute NIC, with its number of nodes, the commonest first."""
        return Counter(row.slowest_link for row in self.nodes if row.slowest_link).most_common()

    @property
    def floors(self) -> list[tuple[tuple[float, str], int]]:
        """Each floor with its origin, and the number of nodes that it judged, the commonest ring's first."""
        rows = [row for row in self.nodes if row.floor and row.floor_origin]
        of_loopbacks = {row.floor_origin for row in rows if row.loopback_bus_bandwidth}
        counts = Counter((float(round(row.floor or 0)), row.floor_origin or "") for row in rows)
        return sorted(counts.most_common(), key=lambda entry: entry[0][1] in of_loopbacks)

    def blocks(self) -> list[tuple[str, list[NodeRow]]]:
        """Each block's nodes. Those without a block come last, in rows named after their first node."""
        groups: dict[str | None, list[NodeRow]] = defaultdict(list)
        for row in self.nodes:
            groups[row.block].append(row)
        loose = groups.pop(None, [])
        rows = [loose[start : start + UNLABELLED_ROW] for start in range(0, len(loose), UNLABELLED_ROW)]
        named = sorted(((block or "", rows) for block, rows in groups.items()), key=lambda b: natural(b[0]))
        return named + [(f"from {row[0].name}", row) for row in rows]


def _unreported(check: CheckView, rows: Mapping[str, NodeRow]) -> Iterator[str]:
    names = [name for name, row in rows.items() if row.lifecycle is None]
    if names and check.status.last_run:
        yield (
            f"No report on {counted(len(names), 'selected node')} ({ranges(names, 3)}). Such a node is "
            "unknown here, whatever the message of Ready counts it as."
        )


def fleet_of(
    check: CheckView, rows: Mapping[str, NodeRow], causes: FindingGroups, now: datetime
) -> FleetView:
    status = check.status
    verdicts = Counter(row.verdict.lower() for row in rows.values())
    marked = {
        "tainted": sum(bool(row.taints) for row in rows.values()),
        "cordoned": sum(row.cordoned for row in rows.values()),
    }
    return FleetView(
        check=check.name,
        time=now,
        ready=status.condition("Ready"),
        areas=tuple(condition for area in Area if (condition := status.condition(area))),
        caveats=(*caveats(check, now), *_unreported(check, rows)),
        counts=NodeCounts(selected=len(rows), **marked, **verdicts),
        tested=sum(row.tested for row in rows.values()),
        tested_condition=status.condition("Tested"),
        max_age=check.spec.max_age,
        suspended=check.spec.suspend,
        run=status.run,
        last_run=status.last_run,
        last_full_run_time=status.last_full_run_time,
        next_run_time=status.next_run_time,
        findings=causes.worst_first(status),
        nodes=tuple(rows[name] for name in sorted(rows, key=natural)),
    )
