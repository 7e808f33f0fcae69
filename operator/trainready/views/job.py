"""What the operator knows of a job's nodes: the first things to ask when the job is slow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from trainready.api.machine import Happening
from trainready.api.report import NodeState, ReportStatus, Suspicion, Verdict
from trainready.api.status import Stage
from trainready.api.units import Time
from trainready.facts.host import HostFacts
from trainready.facts.packed import unpack
from trainready.facts.workload.members import member_of, placement_of
from trainready.findings import Model, Reason
from trainready.kube import Client, Json
from trainready.kube.client import ignoring
from trainready.kube.kinds import NODES
from trainready.rules.network.traffic import OddRail, compared_nodes, job_traffic, odd_rails
from trainready.views.ages import Age, age_of, last_pass
from trainready.views.machines import Machine
from trainready.views.words import natural

LOOK_BACK = timedelta(days=1)
"""How long before a job began a change of its node still counts."""
# A machine boots a little before it joins.
_JOINING = timedelta(minutes=30)
_REPAIRS = {
    Happening.RESET: "had a GPU reset",
    Happening.REBOOTED: "rebooted after a failure",
    Happening.SERVICED: "got new GPUs",
    Happening.REPLACED: "was replaced by another machine",
    Happening.RETURNED: "came back as a new Node",
    Happening.RELEASED: "was released after recurring failures",
}


class Change(Model):
    what: str
    time: Time


class JobNode(Model):
    name: str
    verdict: Verdict | None = None
    """Unset if it has no report."""
    failures: tuple[Reason, ...] = ()
    runs_nccl: bool = True
    valid_pass: bool = False
    last_pass: Age | None = None
    probe: Age | None = None
    changes: tuple[Change, ...] = ()
    """When it joined, was repaired or rebooted, from a day before the job began."""
    suspicion: Suspicion | None = None


class JobView(Model):
    name: str
    time: Time
    """When it was read."""
    began: Time | None
    """Unset if neither the job nor any of its pods is left."""
    running: bool
    nodes: tuple[JobNode, ...]
    nodes_with_traffic: int
    """The nodes whose last probe saw this job's traffic."""
    nodes_compared: int
    """Those among them that could be compared with another."""
    odd_rails: tuple[OddRail, ...]


async def node_metadata(client: Client, names: Iterable[str]) -> dict[str, Json]:
    wanted, nodes = set(names), client.items(replace(NODES, metadata_only=True))
    return {
        node["metadata"]["name"]: node["metadata"]
        async for node in nodes
        if node["metadata"]["name"] in wanted
    }


async def join_times(client: Client, names: Iterable[str]) -> dict[str, datetime]:
    """When each node joined the cluster, for a user who may list nodes."""
    with ignoring(403):
        nodes = await node_metadata(client, names)
        return {name: datetime.fromisoformat(one["creationTimestamp"]) for name, one in nodes.items()}
    return {}


def _repairs(machines: Iterable[Machine]) -> dict[str, list[Change]]:
    """By node, what was done to its machine under any name, and when it took another's place."""
    repairs: dict[str, list[Change]] = {}
    for machine in machines:
        for event in (event for event in machine.events if event.type in _REPAIRS):
            replaced = event.type is Happening.REPLACED
            if replaced or machine.state != "Gone":
                change = Change(what=_REPAIRS[event.type], time=event.time)
                repairs.setdefault(event.node if replaced else machine.node, []).append(change)
    return repairs


def _changes(report: ReportStatus, joined: datetime | None, repairs: Sequence[Change]) -> Iterator[Change]:
    yield from repairs
    if joined:
        yield Change(what="joined", time=joined)
    if report.backoff.recovery_time:
        yield Change(what="recovered from a failure", time=report.backoff.recovery_time)
    host = unpack(HostFacts, report.evidence.host)
    if host and host.uptime_seconds is not None and report.last_probe_time and host.uptime_seconds < 1e9:
        booted = report.last_probe_time - timedelta(seconds=int(host.uptime_seconds))
        reboots = (one.time for one in repairs if one.what == _REPAIRS[Happening.REBOOTED])
        named = any(abs(time - booted) < _JOINING for time in reboots)
        if not named and (joined is None or booted > joined + _JOINING):
            yield Change(what="rebooted" if joined else "booted", time=booted)


def _node(name: str, report: ReportStatus | None, changes: Iterable[Change], now: datetime) -> JobNode:
    node = JobNode(name=name, changes=tuple(sorted(changes, key=lambda one: one.time)))
    if report is None:
        return node
    passed = last_pass(report, now)
    return node.replace(
        verdict=report.verdict,
        failures=tuple(dict.fromkeys(found.reason for found in report.findings if found.fails)),
        runs_nccl=report.life.state is not NodeState.PROBE_ONLY,
        valid_pass=passed is not None and passed.lapse is None,
        last_pass=passed,
        probe=age_of(report, Stage.HOST_PROBE, now),
        suspicion=report.suspicion,
    )


def job_view(
    name: str,
    body: Json | None,
    pods: Sequence[Json],
    reported: Iterable[tuple[str, ReportStatus]],
    joined: Mapping[str, datetime],
    machines: Iterable[Machine],
    now: datetime,
) -> JobView:
    """The job's nodes. Of a node that several checks report on, the worst report counts."""
    order = (Verdict.HEALTHY, Verdict.UNTESTED, Verdict.UNKNOWN, Verdict.IMPAIRED, Verdict.UNHEALTHY)
    reports = dict(sorted(reported, key=lambda entry: order.index(entry[1].verdict)))
    members = [member for member in map(member_of, pods) if member and member.has_gpus]
    created = (one["metadata"].get("creationTimestamp") for one in (body, *pods) if one)
    began = min(map(datetime.fromisoformat, filter(None, created)), default=None)
    placement = placement_of(members)
    readings = job_traffic(placement, reports) if placement else {}
    names = sorted({member.node for member in members} or reports, key=natural)
    repairs = _repairs(machines)

    def recent(node: str) -> Iterator[Change]:
        changes = _changes(reports.get(node) or ReportStatus(), joined.get(node), repairs.get(node, ()))
        return (one for one in changes if one.time >= (began or now) - LOOK_BACK)

    return JobView(
        name=name,
        time=now,
        began=began,
        running=any(not member.ended for member in members),
        nodes=tuple(_node(node, reports.get(node), recent(node), now) for node in names),
        nodes_with_traffic=len(readings),
        nodes_compared=compared_nodes(readings),
        odd_rails=tuple(sorted(odd_rails(readings, reports), key=lambda odd: (natural(odd.node), odd.rail))),
    )
