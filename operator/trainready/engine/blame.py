"""The end of the trials: the search's conclusion as findings, measurements and history."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from trainready.api.report import NodeFinding, PastRun, ReportStatus
from trainready.api.trial import Purpose
from trainready.engine.standing import as_node_finding, merge, not_measured, with_severities, worst
from trainready.engine.state import Reports
from trainready.engine.trials import CONVICTIONS, Trials
from trainready.findings import Assessment, Finding, Reason, Scope, finding, one_line
from trainready.rules.evidence import listed
from trainready.rules.trials import drift, rate, tally
from trainready.search import Blame, Cause, Conclusion, Result, conclude

HISTORY_RUNS = 12
RESULTS_QUOTED = 8

_OF_A_BLOCK = (Cause.RAIL_SWITCH, Cause.UPLINK, Cause.LONE_NODE)


def _rail_clause(trials: Trials, blame: Blame, device: str | None) -> str:
    readings = [
        reading
        for result in blame.evidence
        for reading in next(iter(trials.jobs[result.job].values())).rails
        if reading.rail in blame.rails
    ]
    if not readings:
        return ""
    which = f"Rail {blame.rails[0]}" if len(blame.rails) == 1 else f"Rails {', '.join(map(str, blame.rails))}"
    if trials.pool.layout.fabric == "EFA":
        which = f"The GPU whose NICs start at {which.lower()}"
    elif device and blame.cause is not Cause.RAIL_SWITCH:
        which = f"{which} ({device})"
    clause = f". {which} alone reached {rate(max(reading.bus_bandwidth or 0 for reading in readings))}"
    written = max((reading.write_bandwidth or 0 for reading in readings), default=0)
    return clause + (f", and ib_write_bw {written * 8:.0f}Gb/s" if written else "")


def _sample(blame: Blame, name: str, by_node: Mapping[str, list[Result]]) -> Blame:
    """The blame with a few results, the node's own if it has any, so that its message is cheap and apt."""
    return replace(blame, evidence=tuple((by_node.get(name) or blame.evidence)[:RESULTS_QUOTED]))


def _findings(trials: Trials, blame: Blame) -> Iterator[tuple[str, NodeFinding]]:
    by_node: dict[str, list[Result]] = defaultdict(list)
    # A switch's nodes all get the same words, so that they are reported as one finding.
    for result in blame.evidence if blame.cause is Cause.NODE_OR_SWITCH else ():
        for name in result.members:
            by_node[name].append(result)
    ambiguous = blame.cause in (Cause.NODE_OR_SWITCH, Cause.ONE_OF_THE_UPLINKS)
    if blame.cause is Cause.EVERY_NODE:
        # Partners get no finding, and without theirs the rest might not count as a shared fault.
        ambiguous = not trials.subjects.issuperset(blame.nodes)
    for name in blame.nodes:
        yield name, _describe(trials, _sample(blame, name, by_node), name).but(ambiguous=ambiguous or None)


def _doubt(trials: Trials, blame: Blame) -> str:
    if blame.in_company:
        return "rings without it fail at times too"
    if blame.blocks:
        return f"too few good, idle partners in {blame.blocks[0]} to tell"
    return "too few idle partners to tell" if len(trials.measured) < 3 else "no block labels to tell"


def _symptom(blame: Blame, figure: float | None, floor: str) -> str:
    seen = f"reached {rate(figure)}, under {floor}" if figure else f"fell under {floor}"
    seen = "crashed or hung" if blame.crashed else seen
    good, bad = sum(r.good for r in blame.evidence), sum(r.bad for r in blame.evidence)
    return f"{seen} on {bad} of {bad + good} tries" if good else seen


def _message(trials: Trials, blame: Blame, name: str, seen: str, rails: str) -> str:
    partners = listed(sorted({other for result in blame.evidence for other in result.members} - {name}), 4)
    place = blame.blocks[0] if blame.blocks else f"{len(blame.nodes)} nodes ({listed(blame.nodes, 4)})"
    match blame.cause:
        case Cause.NODE:
            return f"Paired with good nodes ({partners}), the ring {seen}{rails}"
        case Cause.EVERY_NODE:
            return f"No pair clearly passed: the ring {seen}{rails}"
        case Cause.NODE_OR_SWITCH:
            company = f"With {partners}" if partners else "Looped through its own NICs"
            doubt = _doubt(trials, blame)
            return f"{company} the ring {seen}{rails}. This node or a switch may be the cause: {doubt}"
        case Cause.LONE_NODE:
            return (
                f"Every ring through {name} {seen}{rails}. "
                f"It is the only node of {place}, so the cause may be its own NIC or the switch"
            )
        case Cause.RAIL_SWITCH:
            return f"Every ring through {place} {seen}{rails}"
        case Cause.UPLINK:
            return f"Rings within {place} pass, but with other nodes they {seen}"
        case Cause.ONE_OF_THE_UPLINKS:
            return (
                f"Rings between {listed(blame.blocks, 4) or 'some nodes'} {seen}, and pass within each. "
                "The uplink of any of them may be the cause"
            )


def _reason(blame: Blame) -> Reason:
    if blame.cause in (Cause.UPLINK, Cause.ONE_OF_THE_UPLINKS):
        return Reason.UPLINK_SLOW
    if blame.cause in (Cause.RAIL_SWITCH, Cause.LONE_NODE):
        return Reason.RAIL_DOWN if blame.crashed else Reason.RAIL_SLOW
    return Reason.NCCL_FAILED if blame.crashed else Reason.BUS_BANDWIDTH_LOW


def _describe(trials: Trials, blame: Blame, name: str) -> NodeFinding:
    steps = [trials.worst_step(next(iter(trials.jobs[result.job].values()))) for result in blame.evidence]
    figure = max((f for tries, floor, _ in steps for f in tries.bus_bandwidth if f < floor), default=None)
    floor, reason = rate(steps[0][1]), _reason(blame)
    entries = trials.pool.state.reports[name].gpu_nic_map
    device = ",".join(entry.nic for entry in entries if entry.rail in blame.rails and entry.nic) or None
    message = _message(
        trials, blame, name, _symptom(blame, figure, floor), _rail_clause(trials, blame, device)
    )
    details = {
        "rail": blame.rails[0] if len(blame.rails) == 1 else None,
        "device": device if reason in CONVICTIONS else None,
        "block": blame.blocks[0] if blame.blocks and blame.cause in _OF_A_BLOCK else None,
        "observed": rate(figure) if figure and not blame.crashed else None,
        "expected": None if blame.crashed else floor,
    }
    if blame.cause is Cause.LONE_NODE:
        details["fix"] = "Check the NIC and its cable, then the leaf switch that the cable leads to."
    return as_node_finding(finding(reason, message, **details))


def _uneven_paths(conclusion: Conclusion) -> Iterator[tuple[str, Finding]]:
    tries = sum(result.good + result.bad for result in conclusion.uneven_paths)
    bad = sum(result.bad for result in conclusion.uneven_paths)
    message = f"{bad} of {tries} tries across blocks were slow and the rest fast, among nodes that pass"
    for name in {name for result in conclusion.uneven_paths for name in result.members}:
        yield name, finding(Reason.ECMP_IMBALANCE, message)


def _measured(trials: Trials, name: str, report: ReportStatus, telling: Container[str]) -> ReportStatus:
    """Its best ring, or the best of the `telling` jobs that it was in."""
    own, floors = trials.measured[name], trials.floors
    first = trials.pool.spec.nccl.collectives[0]
    rings = [(s.best, t) for t in own for s in t.together if s.collective is first and s.best is not None]
    rings = [entry for entry in rings if entry[1].job in telling] or rings
    ring, trial = max(rings, key=lambda entry: entry[0], default=(None, own[0]))
    floor = floors.together(first, across_blocks=trials.crosses_blocks(trial.members))
    alone = max((t.alone.best for t in own if t.alone and t.alone.best), default=None)
    return report.but(
        measurements=report.measurements.but(
            bus_bandwidth=ring,
            expected_bus_bandwidth=round(floor, 1) if ring is not None and floor else None,
            node_bus_bandwidth=alone,
            expected_node_bus_bandwidth=round(floors.node, 1) if alone and floors.node else None,
        )
    )


def _decided(trials: Trials, conclusion: Conclusion, name: str) -> frozenset[Reason]:
    if name not in conclusion.passed:
        return frozenset()
    decided = set(CONVICTIONS)
    if any(trial.together for trial in trials.measured[name]):
        decided |= {Reason.RAIL_SLOW, Reason.RAIL_DOWN}
        if trials.block(name) is None or trials.block(name) in conclusion.sound_uplinks:
            decided.add(Reason.UPLINK_SLOW)
    return frozenset(decided)


def _why_no_answer(trials: Trials, name: str, assessment: Assessment) -> str | None:
    if any(found.fails for found in assessment.findings):
        return None
    if Reason.BUS_BANDWIDTH_LOW not in assessment.decided:
        void = next(
            (trial.problem for trial in reversed(trials.recorded.get(name, ())) if trial.problem), None
        )
        return trials.obstacle(name) or void or "too few idle partners to settle it"
    if Reason.GDR_OFF not in assessment.decided:
        return "NCCL's log has no `via NET` line for this node, so GPUDirect RDMA is unconfirmed"
    return None


def judge_trials(trials: Trials) -> Reports:
    if not trials.subjects:
        return {}
    spec, state, run, now = trials.pool.spec, trials.pool.state, trials.run, trials.now
    conclusion = conclude(trials.fleet, trials.results)
    found: dict[str, list[Finding]] = defaultdict(list)
    for blame in conclusion.blames:
        for name, described in _findings(trials, blame):
            found[name].append(described)
    for name, uneven in _uneven_paths(conclusion):
        found[name].append(uneven)

    # A partner that did not pass is judged by a run of its own.
    doubtful = (trials.measured.keys() - conclusion.passed) - trials.subjects
    blamed = {name for blame in conclusion.blames for name in blame.nodes}
    reports = {
        name: state.reports[name].but(deferred=True, last_pass_time=None)
        for name in doubtful
        if name in blamed or trials.fleet.members[name].faulty
    }
    # Behind a slow uplink, a fast ring inside the block would hide what a job gets.
    cut_off = {
        name for blame in conclusion.blames if _reason(blame) is Reason.UPLINK_SLOW for name in blame.nodes
    }
    failed = {result.job for result in trials.results if not result.good}
    for name in trials.subjects:
        report = state.reports[name]
        progress = report.progress
        assert progress
        assessment = trials.own.get(name, Assessment())
        assessment |= Assessment(tuple(found[name]), _decided(trials, conclusion, name))
        problem = _why_no_answer(trials, name, assessment)
        if problem and not state.idle(name, now):
            continue  # It was taken for other work, and is tested when it is idle again.
        if problem:
            progress = progress.but(problem=one_line(problem), problem_stage=run.stage)
            assessment = Assessment(not_measured(f"NCCL test: {problem}").findings)
            reports[name] = merge(spec, run, name, report.but(progress=progress), assessment, now)
            continue
        report = _measured(trials, name, report, failed if name in cut_off else ())
        report = merge(spec, run, name, report, assessment, now)
        past = PastRun(
            run=run.id,
            time=run.start_time,
            reasons=tuple(dict.fromkeys(f.reason for f in report.findings if f.fails and f.run == run.id)),
            bus_bandwidth=report.measurements.bus_bandwidth,
            unsteady=name in conclusion.struck or None,
        )
        history = (*(old for old in report.history if old.run != run.id), past)[-HISTORY_RUNS:]
        if drifting := drift(history):
            stamped = [
                f.but(node=name, stage=run.stage, run=run.id) for f in with_severities(spec, [drifting])
            ]
            report = report.but(findings=worst([*report.findings, *stamped]))
        reports[name] = report.but(
            history=history,
            last_test_time=now.replace(microsecond=0),
            progress=progress.but(tested=True),
        )
    return reports


def judge_fleet_wide(trials: Trials) -> Reports:
    """Every smaller group has passed by now, so a failure here belongs to the fabric as a whole."""
    reports: Reports = {}
    for name, recorded in trials.recorded.items():
        trial = next((t for t in reversed(recorded) if t.purpose is Purpose.FLEET_WIDE), None)
        if trial is None:
            continue
        assessment = not_measured(f"Fleet-wide test: {trial.problem}")
        if trial.together:
            step, floor = trial.together[0], trials.fleet_wide_floor
            seen = f"reached {rate(step.best)}, under {rate(floor)}" if step.best else "crashed or hung"
            low = finding(
                Reason.BUS_BANDWIDTH_LOW if step.best else Reason.NCCL_FAILED,
                f"An all-reduce over every healthy node {seen}, though smaller groups pass",
                scope=Scope.FABRIC,
                fix="Check the spine switches, their links and their routing.",
            )
            failures = () if tally(step, floor)[0] else (as_node_finding(low).but(ambiguous=True),)
            assessment = Assessment(failures, CONVICTIONS)
        report = trials.pool.state.reports[name]
        reports[name] = merge(trials.pool.spec, trials.run, name, report, assessment, trials.now)
    return reports
