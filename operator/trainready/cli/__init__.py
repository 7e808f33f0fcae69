"""The `trainready` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer

from trainready.cli.demo import demo
from trainready.cli.diagnose import diagnose
from trainready.cli.explain import explain
from trainready.cli.init import init
from trainready.cli.machines import machines
from trainready.cli.mfu import mfu
from trainready.cli.operator import operator
from trainready.cli.options import Context, Kubeconfig
from trainready.cli.probe import probe
from trainready.cli.release import release, unmark
from trainready.cli.report import report
from trainready.cli.run import run
from trainready.cli.sim import sim
from trainready.cli.status import status

app = typer.Typer(
    help="Prove that a Kubernetes GPU cluster is fit to train.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"trainready {version('trainready')}")
        raise typer.Exit


@app.callback()
def _before_the_command(
    ctx: typer.Context,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    # As with kubectl, these may come before the command's name. They become its defaults.
    given = {"kubeconfig": kubeconfig, "context": context}
    ctx.default_map = {ctx.invoked_subcommand or "": {key: value for key, value in given.items() if value}}


# --help lists the commands in this order, beginning with those that someone on call needs.
_ON_CALL = (status, explain, report, run, release, machines, diagnose)
for command in (*_ON_CALL, mfu, init, demo, sim, operator, unmark):
    app.command()(command)
app.command(
    add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)(probe)


def main() -> None:
    app(prog_name="trainready")
