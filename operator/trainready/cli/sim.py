"""`trainready sim`."""

from pathlib import Path
from typing import Annotated

import typer

from trainready.cli.common import fail


def sim(
    fleet: Annotated[Path, typer.Option(help="The fleet file. Edits take effect while the simulator runs.")],
    dir: Annotated[Path, typer.Option(help="Where to write kubeconfigs, kubectl and logs.")],
) -> None:
    """Run a simulated GPU fleet. Its control plane is real, and the operator is not started."""
    from trainready.sim import SimError
    from trainready.sim.serve import serve

    try:
        serve(fleet, dir)
    except SimError as error:
        fail(error)
