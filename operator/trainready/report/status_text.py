"""What `trainready status` prints. Its length does not grow with the fleet."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby

from rich.text import Text

from trainready.api.report import Verdict
from trainready.findings import Severity, fix_of
from trainready.report.fleet import Cause, Fleet, Row
from trainready.report.terminal import Piece, command, heading, line, styled
from trainready.report.words import doing, ranges, relative, span
from trainready.rules.evidence import counted

MAX_BLOCKS = 16
MAX_GLYPHS = 64
MAX_CAUSES = 10
MAX_SIGHTINGS = 5
GLYPHS = {"Unhealthy": "X", "Impaired": "~", "Unknown": "?", "Warning": "!", "Untested": "u", "Healthy": "."}


def _summary(fleet: Fleet) -> Iterator[Text]:
    ready, counts, last = fleet.ready, fleet.counts, fleet.last_run
    why = f" ({ready.reason})" if ready and ready.status != "True" else ""
    yield line((fleet.check, "bold"), ": ", styled(fleet.answer), why, f". {ready.message}" if ready else "")
    for caveat in fleet.caveats:
        yield line("  ", styled(caveat, "Warning"))
    tested = f"{fleet.tested:,} of {counted(counts.selected, 'node')} tested within {fleet.max_age}"
    yield line(f"  Coverage  {tested}; {counts.tainted:,} tainted")
    if last:
        took = span((last.completion_time - last.start_time).total_seconds())
        jobs = f"{counted(last.mpi_jobs, 'MPIJob')} in {counted(last.rounds, 'round')}"
        kind = "" if fleet.last_run_was_full else ", on some nodes"
        yield line(f"  Last run  {relative(last.completion_time, fleet.time)}{kind}; took {took}, {jobs}")
        if kind and fleet.last_full_run_time:
            yield line(f"  Full run  began {relative(fleet.last_full_run_time, fleet.time)}")
    if fleet.run:
        yield line("  Running   ", (doing(fleet.run), "bold"))
    elif fleet.suspended or fleet.next_run_time:
        yield line(
            "  Next run  ", "suspended" if fleet.suspended else relative(fleet.next_run_time, fleet.time)
        )


def _strip(rows: list[Row]) -> Iterator[Piece]:
    """One glyph for a node; in a large block, for the worst of several."""
    step, order = -(-len(rows) // MAX_GLYPHS), list(GLYPHS)
    states = (
        min((row.state for row in rows[i : i + step]), key=order.index) for i in range(0, len(rows), step)
    )
    for state, run in groupby(states):
        yield styled(GLYPHS[state] * len(list(run)), state)


def _map(fleet: Fleet) -> Iterator[Text]:
    blocks, order = fleet.blocks(), list(GLYPHS)
    present = {row.state for row in fleet.nodes}
    yield line()
    yield line(("Fleet", "bold"), *(f"  {GLYPHS[s]} {s.lower()}" for s in reversed(order) if s in present))
    hidden = []
    if len(blocks) > MAX_BLOCKS:
        blocks.sort(key=lambda block: sorted(order.index(row.state) for row in block[1]))
        shown = min(MAX_BLOCKS, sum(any(row.state != "Healthy" for row in rows) for _, rows in blocks))
        blocks, hidden = blocks[:shown], blocks[shown:]
    width = max((len(name) for name, _ in blocks), default=0)
    glyphs = min(MAX_GLYPHS, max((len(rows) for _, rows in blocks), default=0))
    for name, rows in blocks:
        strip = line(*_strip(rows))
        healthy = sum(row.verdict is Verdict.HEALTHY for row in rows)
        yield (
            line(f"  {name:{width}}  ")
            + strip
            + line(" " * (glyphs - len(strip)), f"  {healthy}/{len(rows)}")
        )
    if hidden:
        states = Counter(row.state for _, rows in hidden for row in rows)
        counts = ", ".join(f"{states[state]:,} {state.lower()}" for state in reversed(order) if states[state])
        yield line(f"  {counted(len(hidden), 'more block' if blocks else 'block')}: {counts}")


def _cause(cause: Cause, rows: Mapping[str, Row]) -> Iterator[Text]:
    place = [cause.block, f"rail {cause.rail}" if cause.block and cause.rail is not None else None]
    if cause.nodes:
        tainted = sum(bool(rows[name].taints) for name in cause.nodes)
        released = sum(rows[name].overruled and not rows[name].taints for name in cause.nodes)
        place += [counted(len(cause.nodes), "node"), f"{tainted:,} tainted"]
        place += [f"{released:,} released by hand"] * bool(released)
    kind = f" ({cause.severity}, {cause.scope})"
    where = ", ".join(filter(None, place))
    yield line("  ", styled(cause.reason, cause.severity), kind, f": {where}" if where else "")
    if cause.common or not cause.sightings:
        yield line("    ", cause.message)
        if cause.nodes:
            yield line("    Nodes: ", ranges(cause.nodes, 6))
    else:
        for seen in cause.sightings[:MAX_SIGHTINGS]:
            yield line("    ", (seen.node, "bold"), ": ", seen.message)
        if rest := {seen.node for seen in cause.sightings[MAX_SIGHTINGS:]}:
            yield line("    Also: ", ranges(rest, 6))
    yield line("    Fix: ", fix_of(cause))


def status_lines(fleet: Fleet, flags: str = "") -> Iterator[Text]:
    """`flags` name the cluster, for the command that it suggests."""
    yield from _summary(fleet)
    if fleet.nodes:
        yield from _map(fleet)
    causes = [cause for cause in fleet.findings if cause.severity is not Severity.INFO]
    if not causes:
        return
    yield from heading("Findings")
    rows = {row.name: row for row in fleet.nodes}
    for cause in causes[:MAX_CAUSES]:
        yield from _cause(cause, rows)
    if rest := Counter(cause.reason for cause in causes[MAX_CAUSES:]):
        reasons = ", ".join(f"{reason} ({count})" for reason, count in rest.items())
        yield line(f"  {counted(rest.total(), 'more cause')}, which -o json lists: {reasons}")
    if node := next((cause.nodes[0] for cause in causes if cause.nodes), None):
        yield from heading("See the evidence")
        yield command(f"trainready explain {node} --check {fleet.check}{flags}")
