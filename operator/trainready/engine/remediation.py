"""Which nodes this check holds out of service: the budget, the shared-fault rule, and people's overrides."""

from dataclasses import dataclass, field
from typing import Literal

from trainready.api import names
from trainready.api.report import NodeFinding, ReportStatus, Verdict
from trainready.api.spec import CheckSpec
from trainready.api.units import share_of
from trainready.engine.node import Node
from trainready.engine.review import Review
from trainready.engine.standing import blames_node, fences
from trainready.engine.state import Reports, State


@dataclass(frozen=True)
class Hold:
    kind: Literal["unhealthy", "impaired"]
    cause: NodeFinding | None
    """None keeps a hold as it is."""
    overruled: bool = False
    """A person removed the taint. The annotation stays, as the record of that."""


@dataclass
class Remediation:
    holds: dict[str, Hold] = field(default_factory=dict)
    held_back: list[str] = field(default_factory=list)
    """Failing nodes that the budget left schedulable."""
    refused: list[str] = field(default_factory=list)
    """Failing nodes that the API server would not let us taint."""
    reports: Reports = field(default_factory=dict)
    """Reports whose record of an override changed."""
    budget: int = 0


def hands_off(spec: CheckSpec, node: Node) -> bool:
    return spec.remediation.mode == "Observe" or names.OPT_OUT_LABEL in node.labels


def present_hold(state: State, node: Node) -> Hold | None:
    if state.check.name not in node.held_by:
        return None
    if state.check.name in node.impaired_by:
        return Hold("impaired", None, overruled=not node.taint(state.rig.taints.impaired))
    return Hold("unhealthy", None, overruled=not node.taint(state.rig.taints.unhealthy))


def is_tainted(state: State, node: Node) -> bool:
    return bool(node.taint(state.rig.taints.unhealthy) or node.taint(state.rig.taints.impaired))


def causes_of(report: ReportStatus) -> list[NodeFinding]:
    own = [found for found in report.findings if found.stage and blames_node(found)]
    return own + [found for found in report.findings if fences(found)]


def _may_release(state: State, report: ReportStatus | None) -> bool:
    """A node whose failure cleared goes back when its run has finished with it, and not on no evidence."""
    if report is None or not (report.has_failed or report.verdict is Verdict.HEALTHY):
        return False
    run = state.check.status.run
    return not (run and report.progress and report.progress.run == run.id and report.backoff.run != run.id)


def _override(state: State, report: ReportStatus, hold: Hold | None) -> tuple[str, ...] | None:
    """The failures that a person accepted. A requested run that measures one again asks anew."""
    if hold is None or not hold.overruled:
        return None
    causes = causes_of(report)
    if report.overruled is None:
        return tuple(f"{found.identity}@{found.run or ''}" for found in causes)
    run = state.check.status.run
    if run and run.request:
        again = {found.identity for found in causes if found.run == run.id}
        return tuple(
            entry
            for entry in report.overruled
            if entry.partition("@")[0] not in again or entry.endswith(run.id)
        )
    return report.overruled


def remediate(spec: CheckSpec, state: State, review: Review) -> Remediation:
    result = Remediation(budget=share_of(spec.remediation.max_tainted, len(state.nodes), round_up=True))
    wanted: dict[str, Hold] = {}
    for name, node in state.nodes.items():
        report, present = review.reports.get(name), present_hold(state, node)
        causes = causes_of(report) if report else []
        if report and (accepted := _override(state, report, present)) != report.overruled:
            report = result.reports[name] = report.but(overruled=accepted)
        if name in state.refusals:
            result.holds |= {name: present} if present else {}
            result.refused += [name] if causes and not present and not hands_off(spec, node) else []
            continue
        if hands_off(spec, node):
            continue
        if present and (name in review.frozen or not (causes or _may_release(state, report))):
            result.holds[name] = present
            continue
        if not causes or not report or name in review.frozen:
            continue
        known = {entry.partition("@")[0] for entry in report.overruled or ()}
        cause = next((found for found in causes if found.identity not in known), None)
        if present and present.overruled:
            result.holds[name] = present
        if cause:
            hold = Hold("unhealthy" if blames_node(cause) else "impaired", cause)
            # Changing a taint's reason, or sharing another check's taint, takes no node out of service.
            (result.holds if is_tainted(state, node) else wanted)[name] = hold
    _spend_budget(state, result, wanted)
    return result


def _stays_tainted(state: State, node: Node, hold: Hold | None) -> bool:
    mine = present_hold(state, node)
    others = mine is None or mine.overruled or len(node.held_by) > 1
    return is_tainted(state, node) and (others or (hold is not None and not hold.overruled))


def _spend_budget(state: State, result: Remediation, wanted: dict[str, Hold]) -> None:
    """Single nodes go first, the longest-failing ahead. A block is fenced whole or not at all."""
    used = sum(_stays_tainted(state, node, result.holds.get(name)) for name, node in state.nodes.items())
    units: dict[tuple[bool, str], list[str]] = {}
    for name, hold in sorted(
        wanted.items(), key=lambda item: (str(item[1].cause and item[1].cause.since), item[0])
    ):
        assert hold.cause
        fenced = hold.kind == "impaired"
        key = (hold.cause.block or f"{hold.cause.reason}/{hold.cause.rail}") if fenced else name
        units.setdefault((fenced, key), []).append(name)
    for _, members in sorted(units.items(), key=lambda unit: unit[0][0]):
        if used + len(members) <= result.budget:
            used += len(members)
            result.holds |= {name: wanted[name] for name in members}
        else:
            result.held_back += members
