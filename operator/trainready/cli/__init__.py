"""The `trainready` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import typer

from trainready.cli.cluster import cluster_first
from trainready.cli.demo import demo
from trainready.cli.diagnose import diagnose
from trainready.cli.explain import explain
from trainready.cli.init import init
from trainready.cli.mfu import mfu
from trainready.cli.operator import operator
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
app.callback()(cluster_first)
app.command()(demo)
app.command()(diagnose)
app.command()(mfu)
app.command()(sim)
app.command()(operator)
app.command()(init)
app.command()(status)
app.command()(explain)
app.command()(report)
app.command()(run)
app.command()(release)
app.command()(unmark)
app.command(
    add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)(probe)


def main() -> None:
    app(prog_name="trainready")
