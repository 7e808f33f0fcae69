"""`trainready run --job`: a request to each check that selects some of a job's nodes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

import typer
from rich.text import Text

from trainready.api.report import SuspicionCause
from trainready.api.status import Stage
from trainready.api.units import share_of
from trainready.cli.run_output import node_lines, result_json, strict_line, wait_for, why_untested
from trainready.cli.run_request import Requester, RunResult
from trainready.diagnose.formats.format import Unreadable
from trainready.diagnose.inputs.find_job import find_job
from trainready.facts.workload.members import gpu_nodes, job_of, member_of
from trainready.findings import Severity
from trainready.kube import Client
from trainready.kube.kinds import PODS
from trainready.reconcile.run.requests import FAILED, NOT_MEASURED, PASSED
from trainready.rules.common import counted
from trainready.views.check import CheckView, NoAnswer
from trainready.views.job import node_metadata
from trainready.views.reading import read_checks
from trainready.views.suspicion import grouped, suspects
from trainready.views.terminal import command, console, line, show
from trainready.views.words import activity, natural, ranges

MAX_NODES_IN_FULL = 10


@dataclass(frozen=True)
class Part:
    """One check's share of the job."""

    check: CheckView
    nodes: tuple[str, ...]
    request: str
    result: RunResult | None = None


@dataclass(frozen=True)
class JobRequest:
    job: str
    running: bool
    parts: list[Part]
    unselected: list[str]
    """The job's nodes that are gone, or that none of the checks selects."""

    @property
    def exit_code(self) -> int:
        codes = {part.result.exit_code for part in self.parts if part.result}
        if FAILED in codes:
            return FAILED
        return NOT_MEASURED if NOT_MEASURED in codes or (codes and self.unselected) else PASSED


async def _job_and_nodes(client: Client, namespace: str, name: str) -> tuple[str, bool, set[str]]:
    """The job under the name that its pods carry, whether it runs, and its nodes."""
    try:
        found = await find_job(client, namespace, name)
    except Unreadable as error:
        raise NoAnswer(str(error)) from None
    if found.suspects:
        return f"{namespace}/{name}", False, set(found.suspects)
    pods = found.pods
    job = next((job_of(pod) for pod in pods if gpu_nodes([pod])), None)
    if job is None:
        raise NoAnswer(f"{namespace}/{name} has no GPU pod on a node; if its pods were deleted, use --node")
    if job != f"{namespace}/{name}":  # A part of a job was named, or a RayJob.
        pods = [pod async for pod in client.items(PODS, namespace) if job_of(pod) == job]
    running = any(one and one.has_gpus and not one.ended for one in map(member_of, pods))
    return job, running, gpu_nodes(pods)


async def request_job(
    client: Client, namespace: str, name: str, asker: Requester, *, wait: bool
) -> JobRequest:
    """Make the requests. `asker` has the options, and a check's name if the user gave one."""
    job, running, names = await _job_and_nodes(client, namespace, name)
    checks, nodes = await read_checks(client, asker.name or None), await node_metadata(client, names)
    parts, askers = [], []
    for check in checks:
        selector = check.spec.node_selector
        selected = (name for name, one in nodes.items() if selector.matches(one.get("labels") or {}))
        if (chosen := tuple(sorted(selected, key=natural))) and (check.valid or asker.name):
            own = replace(asker, name=check.name, nodes=chosen, job=job)
            askers.append((own, ticket := await own.request(client)))
            parts.append(Part(check, chosen, ticket.request))
    if not parts:
        who = f"{asker.name} selects none" if asker.name else "no check selects any"
        raise NoAnswer(f"{who} of the nodes of {job} ({ranges(names, 6)})")
    if wait:
        results = [await wait_for(own, client, ticket) for own, ticket in askers]
        parts = [replace(part, result=result) for part, result in zip(parts, results, strict=True)]
    return JobRequest(job, running, parts, sorted(names.difference(*(p.nodes for p in parts)), key=natural))


def _when_busy(check: CheckView) -> str:
    spec = check.spec
    if spec.suspend:
        return "but the check is suspended, so request the test again once the job has ended"
    if spec.remediation.mode == "Observe" or not share_of(spec.reserve.max_nodes, 1, round_up=True):
        return "and is tested once it is idle; this check holds no node back from the next job"
    return "and is tested when its job ends: before the next one starts, if spec.reserve has room"


def _what_follows(part: Part, running: bool) -> Iterator[Text]:
    run = part.check.status.run
    start = f"After the run in progress ({activity(run)})" if run else "At once"
    yield line(f"  {start}, the host probe reads each node's GPUs, links and traffic. It disturbs no job.")
    if running:
        yield line(f"  The job holds the GPUs, so each node stays under suspicion, {_when_busy(part.check)}.")
    else:
        yield line("  The job has ended, so its nodes that are idle then get the NCCL tests.")
        yield line(f"  A node that another job holds stays under suspicion, {_when_busy(part.check)}.")
    yield line("  Nothing is evicted, and only a failed probe or test taints a node.")


def _outcome(result: RunResult, name: str) -> str:
    report, run = result.reports[name], result.status.last_requested_run
    if (why := why_untested(result, name)) is None:
        alone = report.measurements.loopback_bus_bandwidth is not None
        return report.verdict + " by loopback alone" * alone
    probe = report.measurement(Stage.HOST_PROBE)
    probed = probe and run and probe.time >= run.start_time
    return f"the host probe found no fault; {why}, so no NCCL test" if probed else f"{why}, not tested"


def _result_lines(part: Part, result: RunResult) -> Iterator[Text]:
    reports = result.reports
    notable = [n for n in part.nodes if any(f.severity is not Severity.INFO for f in reports[n].findings)]
    notable.sort(key=lambda name: not any(found.fails for found in reports[name].findings))
    for name in notable[:MAX_NODES_IN_FULL]:
        yield from node_lines(result, name)
    if rest := notable[MAX_NODES_IN_FULL:]:
        yield line(f"{ranges(rest, 6)}: these have findings too, which -o json lists")
    plain = sorted(set(part.nodes) - set(notable), key=natural)
    yield from map(line, grouped((name, _outcome(result, name)) for name in plain))
    signs = {name: report.suspicion for name, report in reports.items() if report.suspicion}
    odd = ((name, sign) for name, sign in signs.items() if sign.cause is SuspicionCause.ODD_TRAFFIC)
    yield from (line("Odd rail on ", text) for text in suspects(odd, result.time))
    if signs:
        yield line(f"Each busy node stays under suspicion, {_when_busy(part.check)}.")
    yield from strict_line(result)


def _lines(request: JobRequest, flags: str) -> Iterator[Text]:
    for part in request.parts:
        nodes = f"{counted(len(part.nodes), 'node')} of job {request.job}: {ranges(part.nodes, 6)}"
        yield line(f"{'Ran' if part.result else 'Requested a run of'} {part.check.name} on {nodes}")
        yield from _result_lines(part, part.result) if part.result else _what_follows(part, request.running)
    if request.unselected:
        yield line(f"Left out, as gone or not selected: {ranges(request.unselected, 6)}")
    if not request.parts[0].result:
        yield line("See the results, in about a minute, with:")
        yield command(f"trainready diagnose --job {request.job}{flags}")


def show_job_request(request: JobRequest, output: str, flags: str) -> None:
    if output == "json":
        checks = [
            {"check": part.check.name, "request": part.request, "selected": part.nodes}
            | (result_json(part.result) if part.result else {})
            for part in request.parts
        ]
        answer = {"job": request.job, "running": request.running, "checks": checks}
        passed = {"passed": request.exit_code == PASSED} if request.parts[0].result else {}
        typer.echo(json.dumps(answer | {"unselected": request.unselected} | passed, indent=2))
    else:
        show(console(), _lines(request, flags))
