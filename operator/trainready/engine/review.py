"""Each node's verdict, from its standing findings, its state and its neighbours' findings.

Everything here is recomputed from what stands, never from what changed, so no lost event can leave a
verdict stuck.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from trainready.api.report import NodeFinding, ReportStatus, Verdict
from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.api.units import seconds, timestamp
from trainready.engine.backoff import relapsed
from trainready.engine.node import Node
from trainready.engine.pools import like_nodes
from trainready.engine.schedule import NEVER
from trainready.engine.shared import marked_shared, outlived, shared_reasons
from trainready.engine.standing import blames_node, fences, with_severities, worst
from trainready.engine.state import Reports, State
from trainready.findings import Finding, Reason, Scope, finding
from trainready.findings.finding import MAX_WORKLOADS

EXPIRED = "Its results expired"


@dataclass(frozen=True)
class Review:
    reports: Reports
    """Of every selected node that has one."""
    shared: list[NodeFinding]
    frozen: set[str]
    """Nodes whose taints may not change, because a SharedFault among their like nodes is a Failure."""
    valid_until: datetime


def review(spec: CheckSpec, state: State, reports: Mapping[str, ReportStatus], now: datetime) -> Review:
    current: Reports = {}
    for name, node in state.nodes.items():
        report = reports.get(name)
        if report and report.node_uid == node.uid:
            current[name] = _voided(state, node, _under_these_tests(spec, state, node, report, now))
        elif report or node.unreachable(now):
            current[name] = ReportStatus(node_uid=node.uid, tests=spec.tests)

    shared: list[NodeFinding] = []
    frozen: set[str] = set()
    for names in like_nodes(state.nodes, current):
        like = {name: current[name] for name in names if name in current}
        like |= outlived(state, like, now)
        common = shared_reasons(list(like.values()), len(names))
        faults = with_severities(
            spec, (_shared_fault(r, *counts, len(names)) for r, counts in common.items())
        )
        shared += faults
        if any(fault.fails for fault in faults):
            frozen.update(names)
        current |= {name: marked_shared(report, common) for name, report in like.items()}

    blocks = {name: state.nodes[name].block(spec.fabric.block_label) for name in current}
    switches: dict[str | None, dict[Reason, NodeFinding]] = {}
    for report in current.values():
        for found in report.findings:
            if found.stage and found.block and fences(found):
                switches.setdefault(found.block, {}).setdefault(found.reason, found)

    max_age = timedelta(seconds=seconds(spec.max_age))
    deadlines = [NEVER, *(at for node in state.nodes.values() if (at := node.settles_at) and at > now)]
    for name, report in current.items():
        spread = switches.get(blocks[name], {})
        report = _judged(spec, state, state.nodes[name], report, spread, now - max_age, now)
        report = report if report.block == blocks[name] else report.but(block=blocks[name])
        current[name] = _with_transitions(state.reports.get(name), report, now)
        times = (report.last_probe_time, report.last_pass_time)
        deadlines += [time + max_age for time in times if time and time + max_age > now]
    return Review(current, shared, frozen, min(deadlines))


def rests_on_workloads(report: ReportStatus | None) -> bool:
    """Whether a review could change if the node's workloads did. For most nodes of a fleet it could not."""
    return not report or bool(report.findings) or report.verdict not in (Verdict.HEALTHY, Verdict.UNTESTED)


def _shared_fault(reason: Reason, count: int, total: int, like: int) -> Finding:
    among = "like nodes" if total == like else "like nodes that were tested"
    message = f"{count} of {total} {among} fail with {reason}, so the cause is not one node's"
    return finding(Reason.SHARED_FAULT, message, observed=f"{count} nodes")


def _voided(state: State, node: Node, report: ReportStatus) -> ReportStatus:
    """What an upgrade, or the end of the unverified taint, leaves of an earlier test."""
    if node.upgrading and report.last_pass_time:
        report = report.but(last_pass_time=None, deferred=True)
    if report.progress and report.progress.unverified and not node.has_taint(state.rig.taints.unverified):
        report = report.but(progress=report.progress.but(unverified=False))
    return report


def _under_these_tests(
    spec: CheckSpec, state: State, node: Node, report: ReportStatus, now: datetime
) -> ReportStatus:
    """After a change of tests no pass counts, and only failures of hardware stand until they are retested."""
    if report.tests == spec.tests:
        return report
    # The old tests may be at fault. Their verdict stays only where it is soon checked, or holds a taint.
    doubted = {Stage.FLEET_WIDE}
    if not state.idle(node.name, now) and state.check.name not in node.held_by:
        doubted |= {Stage.POD_PROBE, Stage.TRIALS}
    hardware = [
        found
        for found in report.findings
        if found.fails and found.scope is not Scope.CONFIG and not found.shared and found.stage not in doubted
    ]
    return report.but(
        tests=spec.tests,
        findings=worst(with_severities(spec, hardware)),
        last_pass_time=None,
        measured=(),
        history=tuple(past.but(bus_bandwidth=None) for past in report.history),
    )


def _why_unknown(node: Node, report: ReportStatus, cutoff: datetime, now: datetime) -> Iterator[Finding]:
    if obstacle := node.out_of_service(now):
        fix = "Nothing, if that is intended. The node is tested when it is back in service."
        yield finding(Reason.NOT_MEASURED, obstacle, node=node.name, fix=fix)
        return
    counted = [report.last_probe_time] + ([] if report.deferred else [report.last_pass_time])
    if old := [time for time in counted if time and time <= cutoff]:
        message = f"{EXPIRED}: the last is from {timestamp(min(old))}, older than spec.maxAge"
        fix = "Request a run. Keep spec.schedule and spec.hostProbe.interval shorter than spec.maxAge."
        yield finding(Reason.NOT_MEASURED, message, node=node.name, fix=fix)


def _judged(
    spec: CheckSpec,
    state: State,
    node: Node,
    report: ReportStatus,
    switch_faults: Mapping[Reason, NodeFinding],
    cutoff: datetime,
    now: datetime,
) -> ReportStatus:
    workloads = state.workloads.get(node.name)
    probed = report.last_probe_time is not None and report.last_probe_time > cutoff
    passed = report.last_pass_time is not None and report.last_pass_time > cutoff
    if (
        workloads
        and not passed
        and not report.deferred
        and report.progress
        and not report.backoff.retest_time
    ):
        report = report.but(deferred=True)

    findings = [found for found in report.findings if found.stage]
    own = {found.reason for found in findings}
    findings += [f.but(stage=None, run=None, device=None) for r, f in switch_faults.items() if r not in own]
    findings += with_severities(spec, _why_unknown(node, report, cutoff, now))
    if findings or report.findings:
        pods = workloads[:MAX_WORKLOADS] if workloads else None
        report = report.but(findings=worst(f.but(workloads=pods) if f.node else f for f in findings))

    if any(found.stage and blames_node(found) for found in report.findings):
        verdict = Verdict.UNHEALTHY
    elif any(f.fails and f.scope is not Scope.WORKLOAD and (f.stage or f.block) for f in report.findings):
        verdict = Verdict.IMPAIRED
    elif not probed or node.out_of_service(now):
        verdict = Verdict.UNKNOWN
    elif passed:
        verdict = Verdict.HEALTHY
    else:
        verdict = Verdict.UNTESTED if report.deferred else Verdict.UNKNOWN
    return report if verdict is report.verdict else report.but(verdict=verdict)


def _with_transitions(old: ReportStatus | None, new: ReportStatus, now: datetime) -> ReportStatus:
    """The times of conviction and recovery go into the same write as the verdict that they belong to."""
    before, now = old.verdict if old else Verdict.UNKNOWN, now.replace(microsecond=0)
    if new.verdict is before:
        return new
    if new.verdict is Verdict.UNHEALTHY:
        return new.but(backoff=relapsed(new.backoff, now), last_pass_time=None, has_failed=True)
    if new.verdict is Verdict.IMPAIRED:
        new = new.but(has_failed=True)
    if before is Verdict.UNHEALTHY:
        new = new.but(backoff=new.backoff.but(recovery_time=now, hold_until=None))
    return new
