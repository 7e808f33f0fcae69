"""Shell completion of the names of checks, nodes and jobs."""

from typing import Literal

import typer

COMPLETION_SECONDS = 3


def _names(ctx: typer.Context, kind: Literal["CHECKS", "NODES", "PODS"], start: str) -> list[str]:
    """The names that begin with `start`. A slow or refusing cluster gives what was read until then."""
    import asyncio
    from contextlib import suppress

    from trainready.facts.workload.members import gpu_nodes, job_of
    from trainready.kube import ApiError, NoCluster, connect, kinds

    found: list[str] = []
    kubeconfig, context = (
        ctx.params.get(key) or ctx.find_root().params.get(key) for key in ("kubeconfig", "context")
    )

    async def read() -> None:
        async with asyncio.timeout(COMPLETION_SECONDS), connect(kubeconfig, context) as client:
            namespace = start.rpartition("/")[0] if kind == "PODS" else None
            async for item in client.items(getattr(kinds, kind), namespace):
                if kind != "PODS" or gpu_nodes([item]):
                    found.append(job_of(item) if kind == "PODS" else item["metadata"]["name"])

    with suppress(ApiError, NoCluster, TimeoutError):
        asyncio.run(read())
    return [name for name in dict.fromkeys(found) if name.startswith(start)]


def check_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, "CHECKS", incomplete)


def node_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, "NODES", incomplete)


def job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, "PODS", incomplete)
