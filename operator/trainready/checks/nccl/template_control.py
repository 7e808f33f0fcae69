"""Telling a node's fault from its template's, by repeating the failed step without the variables.

ConfigMaps hide their content and NCCL has hundreds of settings, so no list of bad ones can be complete.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from trainready.api.open_findings import as_node_finding, blames_node, impairs, rated
from trainready.api.report import NodeFinding
from trainready.api.trial import Purpose, Trial
from trainready.checks.nccl.blame import assess
from trainready.checks.nccl.steps import Plan
from trainready.checks.nccl.trials import Trials
from trainready.checks.template import variables_of
from trainready.findings import Assessment, Reason, Scope, finding, one_line
from trainready.rules.common import listed
from trainready.rules.nccl.results import tally
from trainready.rules.pipeline import TrialEvidence, evaluate
from trainready.search import conclude

Members = tuple[str, ...]

_FROM_THE_LOG = (Reason.GDR_OFF, Reason.SOCKET_FALLBACK)
_SYMPTOMS = {
    Reason.GDR_OFF: "NCCL stages its data through host memory",
    Reason.SOCKET_FALLBACK: "NCCL sends its data over TCP",
    Reason.NODE_BANDWIDTH_LOW: "An all-reduce inside a node is slow",
    Reason.BUS_BANDWIDTH_LOW: "A ring across nodes is slow",
    Reason.NCCL_FAILED: "NCCL crashes or hangs",
}


def _is_own(trials: Trials, name: str, found: NodeFinding) -> bool:
    """Whether it shows in the node's own part of a job, as against a ring."""
    return any(one.reason is found.reason for one in trials.own.get(name, Assessment()).findings)


def _in_question(trials: Trials, name: str, found: NodeFinding) -> bool:
    """Whether it is a failure of hardware that no earlier run has confirmed."""
    shown = rated(trials.pool.spec, found)
    if not (shown and shown.fails) or found.scope not in (Scope.NODE, Scope.FABRIC) or found.by_threshold:
        return False
    confirmed = (f for f in trials.cluster.reports[name].findings if blames_node(f) or impairs(f))
    return not any(f.reason is found.reason and f.stage and f.run != trials.run.id for f in confirmed)


def _questions(
    trials: Trials, assessments: Mapping[str, Assessment]
) -> Iterator[tuple[str, NodeFinding, Members]]:
    """Each failure in question, with the nodes of the step to repeat. One step serves a switch's nodes."""
    of_switches: dict[tuple[object, ...], Members] = {}
    for name in sorted(assessments.keys() & trials.tries_of.keys()):
        tries = trials.rings_of(name) or trials.tries_of[name]
        for found in map(as_node_finding, assessments[name].findings):
            if not _in_question(trials, name, found):
                continue
            members = ([one for one in tries if not one.good] or tries)[-1].members
            if _is_own(trials, name, found) and trials.pool.gpus > 1:
                members = (name,)
            elif found.scope is Scope.FABRIC:
                members = of_switches.setdefault((found.reason, found.block, found.rail), members)
            yield name, found, members


def _repeat_of(trials: Trials, name: str, members: Members) -> Trial | None:
    recorded = trials.recorded.get(name if name in members else members[0], ())
    return next(
        (t for t in recorded if t.purpose is Purpose.WITHOUT_VARIABLES and t.members == members), None
    )


def _without_follow_ups(plan: Plan) -> Plan:
    return replace(plan, rails=[rail for rail in plan.rails if rail.index in plan.screened])


def repeats_without_variables(trials: Trials, running: Collection[str]) -> list[Plan]:
    """The jobs that are still to repeat a failed step. They get a round of their own, after the search."""
    pool, cluster = trials.pool, trials.cluster
    if not trials.subjects or not variables_of(pool.spec, pool.template):
        return []
    searching = any(t.round == trials.run.round for recorded in trials.measured.values() for t in recorded)
    if searching or any(name in running for name in pool.names):
        return []
    questions = _questions(trials, assess(trials, conclude(trials.fleet, trials.tries)))
    steps = dict.fromkeys(members for name, _, members in questions if not _repeat_of(trials, name, members))
    return [
        _without_follow_ups(trials.plan(Purpose.WITHOUT_VARIABLES, members, stress=len(members) > 1))
        for members in steps
        if all(cluster.idle(name, trials.now) and not trials.obstacle(name) for name in members)
    ]


def _recurs(trials: Trials, name: str, found: NodeFinding, repeat: Trial) -> bool | None:
    """Whether the failure shows without the variables too. None if the repeat says neither."""
    if repeat.problem:
        return None
    if _is_own(trials, name, found):
        again = evaluate(TrialEvidence([repeat], trials.floors, {}, 0, others_ran=True))
        key = Reason.NODE_BANDWIDTH_LOW if found.reason is Reason.NCCL_FAILED else found.reason
        if any(one.reason is found.reason for one in again.findings):
            return True
        return (
            False if key in again.ruled_out and all(one.reason is not key for one in again.findings) else None
        )
    _, readings, floor = trials.worst_step(repeat)
    share = trials.floors.uplink_share if trials.pool.topology.may_cross(repeat.members) else 1
    good, slow, crashes = tally(readings, floor * share)
    if not good:
        return True if bool(slow) == bool(found.observed) else None
    # A step that was fast at times with the variables may be so without them by luck.
    steady = not any(one.good for one in trials.rings_of(name) if set(one.members) == set(repeat.members))
    return False if steady and slow + crashes <= 1 else None


def _of_the_template(trials: Trials, found: NodeFinding) -> NodeFinding:
    crashed = found.reason is Reason.RAIL_DOWN or not found.observed
    ring = Reason.NCCL_FAILED if crashed else Reason.BUS_BANDWIDTH_LOW
    reason = found.reason if found.reason in _SYMPTOMS else ring
    names = variables_of(trials.pool.spec, trials.pool.template)
    message = f"{_SYMPTOMS[reason]} with the template's variables, and not without them"
    fix = f"Find and remove the setting. It is in spec.template or spec.nccl, among: {listed(names, 8)}."
    return as_node_finding(finding(reason, message, scope=Scope.CONFIG, fix=fix))


def _in_doubt(found: NodeFinding, why: str) -> NodeFinding:
    return found.replace(
        ambiguous=True, unfit=None, message=one_line(f"{one_line(found.message, 380)}. {why}")
    )


def _judged(
    trials: Trials, name: str, found: NodeFinding, members: Members, passes_elsewhere: bool
) -> NodeFinding:
    pool = trials.pool
    # A host's files, or a part of a node, can be wrong in ways that the repeat keeps.
    plain = pool.gpus == pool.layout.gpus and not any(
        "hostPath" in v for v in pool.template["spec"]["volumes"]
    )
    if not variables_of(pool.spec, pool.template):
        return found if plain else found.replace(by_template=True)
    repeat = _repeat_of(trials, name, members)
    if repeat is None or (repeat.problem and not all(pool.cluster.idle(n, trials.now) for n in members)):
        return _in_doubt(found, "It has yet to be repeated without the template's variables")
    recurs = _recurs(trials, name, found, repeat)
    if recurs is not False:
        return found if recurs and plain else found.replace(by_template=True)
    if passes_elsewhere and found.reason not in _FROM_THE_LOG:
        return _in_doubt(found, "It passed without the template's variables, with which other nodes pass")
    return _of_the_template(trials, found)


def with_template_ruled_on(trials: Trials, assessments: Mapping[str, Assessment]) -> dict[str, Assessment]:
    """The assessments, with each failure under a user's template put on the template, the node or neither."""
    pool, judged = trials.pool, dict(assessments)
    if pool.spec.template is None and not variables_of(pool.spec, pool.template):
        return judged
    # A ConfigMap may have changed since an earlier run, so only this run shows that the variables can pass.
    members_of = trials.fleet.members
    elsewhere = any(
        one.good and not members_of[name].unsettled for name in pool.names for one in trials.rings_of(name)
    )
    elsewhere &= any(not one.findings for one in trials.own.values())
    for name, found, members in _questions(trials, assessments):
        new = _judged(trials, name, found, members, elsewhere)
        findings = tuple(new if one is found else one for one in judged[name].findings)
        judged[name] = Assessment(findings, judged[name].ruled_out)
    return judged
