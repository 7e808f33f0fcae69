"""Options and exits that commands share."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, NoReturn, TypeVar

import typer

if TYPE_CHECKING:
    from trainready.kube import Client

T = TypeVar("T")

Kubeconfig = Annotated[str | None, typer.Option("--kubeconfig", help="The kubeconfig file, as for kubectl.")]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]

COULD_NOT_WORK = 2


def fail(problem: object) -> NoReturn:
    typer.echo(f"trainready: {problem}", err=True)
    raise typer.Exit(COULD_NOT_WORK)


def with_cluster(kubeconfig: str | None, context: str | None, work: "Callable[[Client], Awaitable[T]]") -> T:
    """Do some work against the cluster. A failed request ends the command with the server's own words."""
    import asyncio

    from trainready.kube import ApiError, NoCluster, connect

    async def connected() -> T:
        async with connect(kubeconfig, context) as client:
            return await work(client)

    try:
        return asyncio.run(connected())
    except (ApiError, NoCluster) as error:
        fail(error)
