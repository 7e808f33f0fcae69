"""The check's status. `Ready` says whether to admit jobs."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta

from trainready.api.report import Verdict
from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus, Condition, GroupedFinding, NodeCounts
from trainready.api.units import seconds, share_of
from trainready.engine.remediation import Remediation
from trainready.engine.review import EXPIRED, Review
from trainready.engine.schedule import NEVER, next_full_run
from trainready.engine.standing import with_severities
from trainready.engine.state import Check, State
from trainready.engine.summary import Answer, area_answer, group_findings, where, worst_findings
from trainready.findings import Area, Finding, Reason, Scope, finding, one_line

INVALID_SPEC = "InvalidSpec"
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


def _ready(
    spec: CheckSpec, review: Review, remediation: Remediation, entries: list[GroupedFinding], selected: int
) -> Answer:
    verdicts = Counter(report.verdict for report in review.reports.values())
    verdicts[Verdict.UNKNOWN] += selected - len(review.reports)
    fit, needed = verdicts[Verdict.HEALTHY] + verdicts[Verdict.UNTESTED], needed_nodes(spec, selected)
    others = [f"{verdicts[v]} {v.lower()}" for v in Verdict if v is not Verdict.HEALTHY and verdicts[v]]
    counts = ", ".join([f"{verdicts[Verdict.HEALTHY]} of {selected} nodes healthy", *others])
    causes = [entry for entry in entries if entry.fails or entry.reason is Reason.NOT_MEASURED]
    cause = f"; {causes[0].reason} on {where(causes[0])}: {causes[0].message}" if causes else ""

    if not selected and needed:
        return "False", "NoNodesSelected", f"spec.nodeSelector ({spec.node_selector}) matches no node"
    if config := next((entry for entry in entries if entry.fails and entry.scope is Scope.CONFIG), None):
        return "False", config.reason.value, f"{counts}; {config.reason}: {config.message}"
    if review.shared and spec.remediation.mode == "Taint":
        return "False", Reason.SHARED_FAULT.value, f"{counts}; {review.shared[0].message}"
    if remediation.refused:
        left = f"{remediation.refused[0]} fails, and the API server refuses its taint"
        return "False", Reason.NODE_NOT_MARKED.value, f"{counts}; {left}"
    if remediation.held_back:
        left = f"{len(remediation.held_back)} failing and still schedulable"
        return (
            "False",
            "TaintBudgetExceeded",
            f"{counts}; {left}, as maxTainted allows {remediation.budget}{cause}",
        )
    if fit >= needed:
        return "True", "Passed", counts
    expired = sum(any(f.message.startswith(EXPIRED) for f in r.findings) for r in review.reports.values())
    if fit + expired >= needed:
        return (
            "False",
            RESULTS_EXPIRED,
            f"{counts}; the results of {expired} are older than maxAge ({spec.max_age})",
        )
    return "False", "TooFewHealthyNodes", f"{counts}; minHealthy needs {needed}{cause}"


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
    return [*with_severities(spec, [*review.shared, *findings])]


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
    # Nodes that have just joined, and are about to be tested, do not close the gate meanwhile.
    known = selected if spec.suspend else len(review.reports)
    ready = _ready(spec, review, remediation, entries, known)
    old = state.check.status.condition("Ready")
    if status.answered_tests != spec.tests:
        waiting = spec.suspend and not status.run
        message = "Suspended before its first run" if waiting else f"Testing {selected} nodes"
        ready = ("Unknown", "Suspended" if waiting else "Testing", message)
    elif old and old.status != "Unknown" and old.reason != INVALID_SPEC:
        under_way = status.run is not None or (selected > 0 and known == 0)
        if under_way and ready[1] != RESULTS_EXPIRED:
            ready = (old.status, old.reason, old.message)

    cutoff = now - timedelta(seconds=seconds(spec.max_age))
    answers: dict[str, Answer] = {"Ready": (ready[0], ready[1], one_line(ready[2], 800))}
    answers |= {area.value: area_answer(area, entries, review.reports, selected, cutoff) for area in Area}
    verdicts = Counter(report.verdict for report in review.reports.values())
    counts = {verdict.lower(): verdicts[verdict] for verdict in Verdict}
    counts["unknown"] += selected - len(review.reports)
    next_time = next_full_run(spec, status)
    return status.but(
        observed_generation=state.check.generation,
        conditions=_conditions(state.check, answers, now),
        nodes=NodeCounts(selected=selected, tainted=tainted, **counts),
        taints_held_back=len(remediation.held_back),
        findings=worst_findings(entries),
        next_run_time=None if next_time == NEVER else next_time,
    )
