"""What `trainready run` prints. Progress goes to stderr, so that stdout holds only the result."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from trainready.api.report import Verdict
from trainready.api.status import Run
from trainready.cli.run_request import Result, Tell
from trainready.findings import Finding, Scope, Severity, fix_of
from trainready.report.terminal import console, line, show, styled
from trainready.report.words import activity


def _doing(run: Run | None, ours: bool) -> tuple[str, str]:
    if run is None:
        return "Waiting for the operator", ""
    doing = activity(run)
    count = f"{run.done}/{run.total} nodes" if run.total else ""
    return doing[0].upper() + doing[1:] if ours else f"Waiting for an earlier run ({doing})", count


@contextmanager
def progress() -> Iterator[Tell]:
    """A bar on a terminal, and a line for each change elsewhere."""
    if not sys.stderr.isatty():
        last = ""

        def write_line(run: Run | None, ours: bool) -> None:
            nonlocal last
            if (text := ": ".join(filter(None, _doing(run, ours)))) != last:
                typer.echo(last := text, err=True)

        yield write_line
        return

    text, count = TextColumn("{task.description}"), TextColumn("{task.fields[count]}")
    columns = SpinnerColumn(), text, BarColumn(), count, TimeElapsedColumn()
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task("Requesting a run", total=100, count="")

        def move_bar(run: Run | None, ours: bool) -> None:
            doing, count = _doing(run, ours)
            # Short of the total, at which the spinner and the clock would stop for good.
            share = 99.9 * run.done / run.total if run and run.total else 0
            bar.update(task, description=doing, count=count, completed=min(share, 99.9), refresh=True)

        yield move_bar


def show_request(check: str, request: str, output: str) -> None:
    as_json = json.dumps({"check": check, "request": request}, indent=2)
    typer.echo(as_json if output == "json" else f"Requested a run of {check}: {request}")


def _finding(found: Finding, where: str = "") -> Iterator[Text]:
    if found.severity is not Severity.INFO:
        yield line("  ", styled(found.reason, found.severity), f"{where}: {found.message}")
        yield line("    Fix: ", fix_of(found))


def result_lines(result: Result) -> Iterator[Text]:
    for name, report in result.reports.items():
        busy = " (too busy for an active test)" if report.verdict is Verdict.UNTESTED else ""
        yield line(f"{name}: ", styled(report.verdict), busy)
        for own in report.findings:
            yield from _finding(own)
    if any(
        f.fails and f.scope is Scope.FABRIC for report in result.reports.values() for f in report.findings
    ):
        yield line("A fabric fault can outlast one node's pass. If it is repaired, run without --node.")
    if not result.reports and (ready := result.status.condition("Ready")):
        word = styled("Ready") if ready.status == "True" else styled("not Ready", "Not ready")
        yield line(f"{result.check} is ", word, f": {ready.message}")
        for found in result.status.findings:
            where = found.block or (f"{found.count} nodes" if found.count > 1 else found.node)
            yield from _finding(found, f" on {where}" if where else "")


def show_result(result: Result, output: str) -> None:
    status = result.status
    ready = status.condition("Ready")
    if output == "json":
        shown = {"verdict", "findings", "measurements"}
        nodes = {
            name: report.model_dump(mode="json", include=shown, exclude_none=True)
            for name, report in result.reports.items()
        }
        answer = {
            "check": result.check,
            "request": result.request,
            "passed": result.exit_code == 0,
            "ready": ready and ready.as_json(),
            "findings": [found.as_json() for found in status.findings],
            "nodes": nodes,
        }
        typer.echo(json.dumps(answer, indent=2))
    else:
        show(console(), result_lines(result))
