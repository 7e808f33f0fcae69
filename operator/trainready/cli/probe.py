"""`trainready probe`."""

import os
import threading

import typer


def probe(ctx: typer.Context) -> None:
    """Print this node's facts as JSON."""
    from trainready.probe.entry import run
    from trainready.probe.local import LocalMachine

    print(run(list(ctx.args), LocalMachine()), flush=True)
    if threading.active_count() > 1:
        # A thread is stuck in the GPU driver, and the library's exit handlers would wait for its lock.
        os._exit(0)
