"""What `diagnose --job` prints about the job's nodes. Its length does not grow with the job."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from trainready.api.report import SuspicionCause
from trainready.rules.common import counted
from trainready.views.job import Change, JobNode, JobView
from trainready.views.suspicion import grouped, suspects
from trainready.views.terminal import line
from trainready.views.words import ranges, relative, span


def _section(title: str, texts: Iterable[str], otherwise: str | None = None) -> Iterator[Text]:
    for position, text in enumerate(list(texts) or filter(None, [otherwise])):
        yield line(f"  {'' if position else title:<17}", text)


def _why_no_pass(node: JobNode, job: JobView) -> str:
    if node.verdict is None:
        return "no report"
    if node.last_pass:
        return f"last passed {node.last_pass.words(job.time)}"
    return "no pass on record" if node.runs_nccl else "cannot run NCCL"


def _change(change: Change, job: JobView) -> str:
    when = f"{change.what} {relative(change.time, job.time)}"
    if job.began is None:
        return when
    gap = (job.began - change.time).total_seconds()
    order = f"{span(gap)} before the job began" if gap >= 0 else "after the job began"
    return f"{when}, {order}"


def _traffic(job: JobView) -> str:
    """What is known of the traffic when no rail is odd."""
    if job.nodes_compared:
        return (
            f"none, on the {job.nodes_compared:,} of {counted(len(job.nodes), 'node')} that could be compared"
        )
    if not job.running or len(job.nodes) < 2:
        return f"not known, since the job has {'only one node' if job.running else 'ended'}"
    if job.nodes_with_traffic:
        return "not known, since the probes saw traffic on too few nodes or rails"
    return "not known, since no probe has seen this job's RDMA traffic"


def job_lines(job: JobView) -> Iterator[Text]:
    nodes, now = job.nodes, job.time
    names = ranges((node.name for node in nodes), 6)
    state, recently = "is gone, and ran", "in the last day"
    if job.began:
        state = f"began {relative(job.began, now)}" + ("," if job.running else " and has ended,")
        recently = "from a day before the job began"
    yield line((f"Job {job.name}", "bold"), f" {state} on {counted(len(nodes), 'node')}: {names}")
    yield from _section(
        "Failing", grouped((one.name, ", ".join(one.failures)) for one in nodes if one.failures)
    )
    lacking = ((one.name, _why_no_pass(one, job)) for one in nodes if not one.valid_pass)
    yield from _section("No valid pass", grouped(lacking), "none")
    changes = sorted(((one.name, c) for one in nodes for c in one.changes), key=lambda e: now - e[1].time)
    changed = grouped((name, _change(change, job)) for name, change in changes)
    yield from _section("Repaired or new", changed, f"none, {recently}")
    oldest_first = sorted(nodes, key=lambda one: one.probe.time.timestamp() if one.probe else 0)
    probes = ((one.name, one.probe.words(now) if one.probe else "never") for one in oldest_first)
    yield from _section("Last probe", grouped(probes))
    odd = grouped((one.node, f"{one.message} ({relative(one.time, now)})") for one in job.odd_rails)
    yield from _section("Odd rail", odd, _traffic(job))
    shown = {(one.node, SuspicionCause.ODD_TRAFFIC) for one in job.odd_rails}
    others = (one for one in nodes if one.suspicion and (one.name, one.suspicion.cause) not in shown)
    yield from _section("Under suspicion", suspects(((one.name, one.suspicion) for one in others), now))
