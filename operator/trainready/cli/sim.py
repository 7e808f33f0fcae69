"""`trainready sim`."""

from pathlib import Path
from typing import Annotated

import typer


def sim(
    fleet: Annotated[Path, typer.Option(help="The fleet file. Edits take effect while the simulator runs.")],
    dir: Annotated[Path, typer.Option(help="Where to write kubeconfigs, kubectl and logs.")],
) -> None:
    """Run a real control plane over a simulated GPU fleet, without the operator."""
    from trainready.sim import SimError
    from trainready.sim.serve import serve

    try:
        serve(fleet, dir)
    except SimError as error:
        typer.echo(f"trainready sim: {error}", err=True)
        raise typer.Exit(2) from error
