"""`trainready machines`."""

import json
from datetime import UTC, datetime
from typing import Annotated

import typer

from trainready.cli.common import fail, with_cluster
from trainready.cli.completion import node_names
from trainready.cli.options import Context, Format, Kubeconfig


def machines(
    name: Annotated[
        str | None,
        typer.Argument(
            help="Show the timeline of this node, earlier name, GPU UUID or history.",
            autocompletion=node_names,
        ),
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="How many to list. 0 lists all.")] = 20,
    output: Format = "text",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the machines that have failed most in the last 30 days, whatever their nodes were called."""
    from trainready.views import terminal
    from trainready.views.machines import machines_lines, read_machines, timeline_lines

    wanted = None if name is None else name.removeprefix("node/")
    found = with_cluster(kubeconfig, context, lambda client: read_machines(client, wanted))
    if wanted is not None and not found:
        fail(f"no history has the name or the GPU {wanted!r}; only a machine that failed has one")
    shown = found[: top or None]
    if output == "json":
        typer.echo(json.dumps({"total": len(found), "machines": [one.as_json() for one in shown]}, indent=2))
        return
    lines = list(machines_lines(shown, len(found), datetime.now(UTC)))
    lines += [line for machine in (shown if wanted else ()) for line in timeline_lines(machine)]
    terminal.show(terminal.console(), lines)
