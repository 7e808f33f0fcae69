"""The check's status. `Ready` says whether to admit jobs."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta

from trainready.api.report import Verdict
from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus, Condition, GroupedFinding, NodeCounts
from trainready.api.units import seconds, share_of
from trainready.engine.remediation import Remediation, causes_of
from trainready.engine.review import EXPIRED, Review
from trainready.engine.schedule import NEVER, next_full_run
from trainready.engine.standing import says_why_unknown, with_severities
from trainready.engine.state import Check, State
from trainready.engine.summary import Answer, area_answer, group_findings, where, worst_findings
from trainready.findings import Area, Finding, Reason, Scope, finding, one_line

INVALID_SPEC = "InvalidSpec"
BUDGET_EXCEEDED = "TaintBudgetExceeded"
RESULTS_EXPIRED = "ResultsExpired"


def _conditions(check: Check, answers: Mapping[str, Answer], now: datetime) -> tuple[Condition, ...]:
    status, reason, message = answers["Ready"]
    kstatus = {
        "Reconciling": ("True", reason, message) if status == "Unknown" else ("False", reason, ""),
        "Stalled": ("True", reason, message) if status == "False" else ("False", reason, ""),
    }
    conditions = []
    for kind, (status, reason, message) in {"Ready": answers["Ready"], **kstatus, **answers}.items():
        old = check.status.condition(kind)
        since = old.last_transition_time if old and old.status == status else now.replace(microsecond=0)
        conditions.append(
            Condition.model_validate(
                {
                    "type": kind,
                    "status": status,
                    "reason": reason,
                    "message": message,
                    "lastTransitionTime": since,
                    "observedGeneration": check.generation,
                }
            )
        )
    return tuple(conditions)


def invalid_status(check: Check, problem: str, now: datetime) -> CheckStatus:
    answers: dict[str, Answer] = {"Ready": ("False", INVALID_SPEC, one_line(problem, 1000))}
    answers |= {
        area.value: ("Unknown", INVALID_SPEC, "Nothing is tested while the spec is invalid") for area in Area
    }
    return check.status.but(
        observed_generation=check.generation,
        conditions=_conditions(check, answers, now),
        run=None,
        next_run_time=None,
    )


def needed_nodes(spec: CheckSpec, selected: int) -> int:
    if spec.min_healthy in (0, "0%"):
        return 0
    return max(1, share_of(spec.min_healthy, selected, round_up=False))


def _verdicts(review: Review, selected: int) -> Counter[Verdict]:
    verdicts = Counter(report.verdict for report in review.reports.values())
    verdicts[Verdict.UNKNOWN] += selected - len(review.reports)
    return verdicts


def _left_schedulable(state: State, review: Review, remediation: Remediation) -> tuple[str, str] | None:
    """The reason and message, if a failing node should have a taint and has none."""
    if remediation.refused:
        name = remediation.refused[0]
        message = f"{name} fails, and the API server refuses its taint: {state.refusals[name].message}"
        return Reason.NODE_NOT_MARKED.value, message
    if remediation.held_back:
        left = f"{len(remediation.held_back)} failing and still schedulable"
        name = remediation.held_back[0]
        found = causes_of(review.reports[name])[0]
        cause = f"{found.reason} on {found.block or name}: {found.message}"
        return BUDGET_EXCEEDED, f"{left}, as maxTainted allows {remediation.budget}; {cause}"
    return None


def _untestable(state: State, review: Review, now: datetime) -> list[str]:
    """For each idle node on which the tests gave no result, its name and why."""
    return [
        f"{name}: {why.message}"
        for name, report in review.reports.items()
        if report.verdict is Verdict.UNKNOWN
        and state.idle(name, now)
        and (why := next((f for f in report.findings if f.stage and says_why_unknown(f)), None))
    ]


def _ready(
    spec: CheckSpec,
    state: State,
    review: Review,
    remediation: Remediation,
    entries: list[GroupedFinding],
    now: datetime,
) -> Answer:
    # Nodes that have just joined, and are about to be tested, do not close the gate meanwhile.
    selected = len(state.nodes) if spec.suspend else len(review.reports)
    verdicts, needed = _verdicts(review, selected), needed_nodes(spec, selected)
    others = [f"{verdicts[v]} {v.lower()}" for v in Verdict if v is not Verdict.HEALTHY and verdicts[v]]
    counts = ", ".join([f"{verdicts[Verdict.HEALTHY]} of {selected} nodes healthy", *others])
    causes = [entry for entry in entries if entry.fails or entry.reason is Reason.NOT_MEASURED]
    cause = f"; {causes[0].reason} on {where(causes[0])}: {causes[0].message}" if causes else ""

    def closed(reason: str, why: str) -> Answer:
        return "False", reason, f"{counts}; {why}"

    if not selected and needed:
        return "False", "NoNodesSelected", f"spec.nodeSelector ({spec.node_selector}) matches no node"
    if config := next((entry for entry in entries if entry.fails and entry.scope is Scope.CONFIG), None):
        return closed(config.reason.value, f"{config.reason}: {config.message}")
    if left := _left_schedulable(state, review, remediation):
        return closed(*left)
    fit = verdicts[Verdict.HEALTHY] + verdicts[Verdict.UNTESTED]
    if fit < needed:
        expired = sum(any(f.message.startswith(EXPIRED) for f in r.findings) for r in review.reports.values())
        if fit + expired >= needed:
            return closed(RESULTS_EXPIRED, f"the results of {expired} are older than maxAge ({spec.max_age})")
        return closed("TooFewHealthyNodes", f"minHealthy needs {needed}{cause}")
    # Busy nodes are taken on trust, but a new job would land on the idle ones.
    if needed and not verdicts[Verdict.HEALTHY] and (idle := _untestable(state, review, now)):
        why = f"no node has passed, and the tests gave no result on {len(idle)} idle; {min(idle)}"
        return closed(Reason.NOT_MEASURED.value, why)
    return "True", "Passed", counts


def _general_findings(spec: CheckSpec, state: State, review: Review) -> list[Finding]:
    findings = []
    blocked = state.survey.intolerant_daemon_sets if state.survey else ()
    if blocked and spec.remediation.mode == "Taint":
        message = f"On a tainted node these DaemonSets could not replace their pods: {', '.join(blocked)}"
        findings.append(finding(Reason.TAINT_NOT_TOLERATED, message))
    if state.refusals:
        name = min(state.refusals)
        message = f"{len(state.refusals)} of the nodes cannot be marked: {state.refusals[name].message}"
        findings.append(finding(Reason.NODE_NOT_MARKED, message, node=name))
    return [*review.shared, *with_severities(spec, findings)]


def status_of(
    spec: CheckSpec,
    state: State,
    status: CheckStatus,
    review: Review,
    remediation: Remediation,
    tainted: int,
    now: datetime,
) -> CheckStatus:
    """`status` has the run's own fields up to date. This adds the answer."""
    entries = group_findings(review.reports, _general_findings(spec, state, review))
    selected = len(state.nodes)
    ready = _ready(spec, state, review, remediation, entries, now)
    old = state.check.status.condition("Ready")
    if status.answered_tests != spec.tests:
        waiting = spec.suspend and not status.run
        message = "Suspended before its first run" if waiting else f"Testing {selected} nodes"
        ready = ("Unknown", "Suspended" if waiting else "Testing", message)
    elif old and old.status != "Unknown" and old.reason != INVALID_SPEC:
        under_way = status.run is not None or (selected > 0 and not review.reports and not spec.suspend)
        if under_way and ready[1] != RESULTS_EXPIRED:
            ready = (old.status, old.reason, old.message)

    cutoff = now - timedelta(seconds=seconds(spec.max_age))
    answers: dict[str, Answer] = {"Ready": (ready[0], ready[1], one_line(ready[2], 800))}
    answers |= {area.value: area_answer(area, entries, review.reports, selected, cutoff) for area in Area}
    counts = {verdict.lower(): count for verdict, count in _verdicts(review, selected).items()}
    next_time = next_full_run(spec, status)
    return status.but(
        observed_generation=state.check.generation,
        conditions=_conditions(state.check, answers, now),
        nodes=NodeCounts(selected=selected, tainted=tainted, **counts),
        taints_held_back=len(remediation.held_back),
        findings=worst_findings(entries),
        next_run_time=None if next_time == NEVER else next_time,
    )
