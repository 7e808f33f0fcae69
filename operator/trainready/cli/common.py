"""How a command reaches the cluster, and how it ends when it cannot do its job."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

if TYPE_CHECKING:
    from trainready.kube import Client

T = TypeVar("T")

COULD_NOT_WORK = 2


def fail(problem: object) -> NoReturn:
    typer.echo(f"trainready: {problem}", err=True)
    raise typer.Exit(COULD_NOT_WORK)


def job_name(text: str) -> tuple[str, str]:
    """The namespace and the name in the value of --job."""
    from trainready.api.request import JOB

    if (named := JOB.fullmatch(text)) is None:
        fail(f"--job takes NAMESPACE/NAME, not {text!r}")
    return named[1], named[2]


def with_cluster(kubeconfig: str | None, context: str | None, work: "Callable[[Client], Awaitable[T]]") -> T:
    """Do some work against the cluster. A failed request, or nothing to show, ends the command."""
    import asyncio

    from trainready.kube import ApiError, NoCluster, connect
    from trainready.views.check import NoAnswer

    async def connected() -> T:
        async with connect(kubeconfig, context) as client:
            return await work(client)

    try:
        return asyncio.run(connected())
    except (ApiError, NoAnswer, NoCluster) as error:
        fail(error)
