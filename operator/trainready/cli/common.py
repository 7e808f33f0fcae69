"""Options and exits that commands share."""

from typing import Annotated, NoReturn

import typer

Kubeconfig = Annotated[str | None, typer.Option("--kubeconfig", help="The kubeconfig file, as for kubectl.")]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]

COULD_NOT_WORK = 2


def fail(problem: object) -> NoReturn:
    typer.echo(f"trainready: {problem}", err=True)
    raise typer.Exit(COULD_NOT_WORK)
