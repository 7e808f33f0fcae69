"""What the commands that read a cluster share: naming it, and completing names from it."""

import shlex
from typing import Annotated, Literal

import typer

from trainready.cli.common import Context, Kubeconfig

COMPLETION_SECONDS = 3

Format = Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="The format.")]


def cluster_first(ctx: typer.Context, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    # As with kubectl, these may come before the command's name. They become its defaults.
    given = {"kubeconfig": kubeconfig, "context": context}
    ctx.default_map = {ctx.invoked_subcommand or "": {key: value for key, value in given.items() if value}}


def cluster_flags(kubeconfig: str | None, context: str | None) -> str:
    """For suggested commands, which must reach the same cluster."""
    given = {"--kubeconfig": kubeconfig, "--context": context}
    return "".join(f" {flag} {shlex.quote(value)}" for flag, value in given.items() if value)


def _names(ctx: typer.Context, kind: Literal["CHECKS", "NODES"], start: str) -> list[str]:
    """A shell is waiting, so a cluster that is slow or refuses gives what was read until then."""
    import asyncio
    from contextlib import suppress

    from trainready.kube import ApiError, NoCluster, connect, kinds

    found: list[str] = []
    kubeconfig, context = (
        ctx.params.get(key) or ctx.find_root().params.get(key) for key in ("kubeconfig", "context")
    )

    async def read() -> None:
        async with asyncio.timeout(COMPLETION_SECONDS), connect(kubeconfig, context) as client:
            async for item in client.items(getattr(kinds, kind)):
                found.append(item["metadata"]["name"])

    with suppress(ApiError, NoCluster, TimeoutError):
        asyncio.run(read())
    return [name for name in found if name.startswith(start)]


def check_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, "CHECKS", incomplete)


def node_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, "NODES", incomplete)
