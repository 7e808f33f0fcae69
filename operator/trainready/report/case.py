"""The case for or against one node: its findings, and the evidence that they rest on."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from trainready.api.report import GpuNic, NodeFinding, PastRun, ReportStatus, Verdict
from trainready.api.status import Stage
from trainready.api.trial import Purpose, Readings, Trial
from trainready.api.units import Bandwidth, Time
from trainready.engine.evidence import unpack
from trainready.facts.host import HostFacts
from trainready.findings import Model, Scope, Severity
from trainready.report.fleet import Check, Row
from trainready.report.ladder import Rung, ladder
from trainready.report.words import plural, ranges
from trainready.rules.baseline import Baseline, place
from trainready.rules.trials import rate, tally


class Port(GpuNic):
    """A line of the GPU-to-NIC table."""

    pci_address: str | None = None
    link: str | None = None
    bus_bandwidth: Bandwidth | None = None
    """This rail alone, in the last pair that tried it."""
    write_bandwidth: Bandwidth | None = None
    reasons: tuple[str, ...] = ()


class Test(Model):
    """A trial, from this node's side."""

    job: str
    round: int
    purpose: Purpose
    members: tuple[str, ...]
    partners: tuple[str, ...]
    step: str
    readings: Readings
    floor: Bandwidth | None
    outcome: Literal["Passed", "Slow", "Unsteady", "Crashed", "Measured", "Void"]
    problem: str | None = None

    @property
    def bad(self) -> bool:
        return self.outcome in ("Slow", "Unsteady", "Crashed")

    @property
    def tries(self) -> str:
        figures = " ".join(rate(figure).removesuffix("GB/s") for figure in self.readings.bus_bandwidth)
        crashes = f"{self.readings.crashes} crashed or hung" if self.readings.crashes else ""
        return self.problem or ", ".join(filter(None, (figures and f"{figures} GB/s", crashes)))


class Case(Model):
    node: Row
    check: str
    findings: tuple[NodeFinding, ...]
    grounds: tuple[str, ...]
    """Why the first finding can be believed, or how far."""
    ladder: tuple[Rung, ...]
    ports: tuple[Port, ...]
    trials: tuple[Test, ...]
    partners: tuple[Row, ...]
    log: tuple[str, ...]
    history: tuple[PastRun, ...]
    last_probe_time: Time | None
    last_pass_time: Time | None
    retest_time: Time | None
    overruled: bool

    @property
    def fails(self) -> bool:
        return any(found.fails for found in self.findings)


def _ports(report: ReportStatus, host: HostFacts, usual: Baseline) -> Iterator[Port]:
    nics = {nic.name: nic for nic in host.nics or ()}
    nics |= {nic.name: nic for nic in place(host, usual).nics if nic}
    alone = {reading.rail: reading for trial in report.trials for reading in trial.rails}
    notable = [found for found in report.findings if found.severity is not Severity.INFO]
    for entry in report.gpu_nic_map:
        nic, reading = nics.get(entry.nic or ""), alone.get(-1 if entry.rail is None else entry.rail)
        link = (f"{nic.gbps:g}Gb/s" if nic.up and nic.gbps else nic.state) if nic else None
        named = (
            found.reason.value
            for found in notable
            if (found.rail is not None and found.rail == entry.rail)
            or entry.nic in (found.device or "-").split(",")
        )
        yield Port(
            **dict(entry),
            pci_address=nic.address if nic else None,
            link=link if entry.nic else "missing",
            bus_bandwidth=reading.bus_bandwidth if reading else None,
            write_bandwidth=reading.write_bandwidth if reading else None,
            reasons=tuple(dict.fromkeys(named)),
        )


def _floor(check: Check, report: ReportStatus, trial: Trial, others: Mapping[str, Row]) -> float | None:
    """A report keeps one floor, that of its best ring. A ring across blocks may have a lower one."""
    stored, best = report.measurements.expected_bus_bandwidth, report.measurements.bus_bandwidth
    judged = next((t for t in report.trials if t.together and t.together[0].best == best), None)
    if stored is None or judged is None or not trial.together or trial.purpose is Purpose.FLEET_WIDE:
        return None

    def share(ring: Trial) -> float:
        blocks = {others[name].block if name in others else None for name in ring.members}
        return check.spec.fabric.uplink_percent / 100 if len(blocks) > 1 or None in blocks else 1

    return stored / share(judged) * share(trial)


def _tests(check: Check, name: str, report: ReportStatus, others: Mapping[str, Row]) -> Iterator[Test]:
    for trial in report.trials:
        steps: list[tuple[str, Readings]] = [(step.collective.value, step) for step in trial.together]
        for step, readings in steps or [("Loopback" if trial.loopback else "", trial.loopback or Readings())]:
            floor = _floor(check, report, trial, others) if step == check.spec.nccl.collectives[0] else None
            good, slow, crashes = tally(readings, floor or 0)
            yield Test(
                job=trial.job,
                round=trial.round,
                purpose=trial.purpose,
                members=trial.members,
                partners=tuple(member for member in trial.members if member != name),
                step=step,
                readings=Readings(bus_bandwidth=readings.bus_bandwidth, crashes=readings.crashes),
                floor=floor,
                outcome="Void" if trial.problem else _outcome(good, slow, crashes, judged=floor is not None),
                problem=trial.problem,
            )


def _outcome(
    good: int, slow: int, crashes: int, *, judged: bool
) -> Literal["Passed", "Slow", "Unsteady", "Crashed", "Measured"]:
    if not slow and not crashes:
        return "Passed" if judged else "Measured"
    return "Unsteady" if good else "Slow" if slow else "Crashed"


def _grounds(report: ReportStatus, tests: Sequence[Test], partners: Sequence[Row]) -> Iterator[str]:
    first = next((found for found in report.findings if found.fails), None)
    if first is None:
        if report.verdict is Verdict.UNTESTED:
            yield "Its host probe is clean, but it has been too busy for an NCCL test."
        return
    if first.shared:
        yield "Most like nodes fail in the same way, so this node is not blamed."
    elif first.ambiguous:
        yield "The evidence fits more than one cause, so nothing is tainted for it."
    elif first.scope is Scope.CONFIG:
        yield "The pod template or the cluster's set-up explains it, so this node is not blamed."
    elif first.scope is Scope.FABRIC:
        yield "The fault is in the network that it shares with other nodes, so this node is not blamed."
    elif first.stage is Stage.TRIALS:
        failed = {
            name for test in tests if test.bad and test.purpose is Purpose.PAIR for name in test.partners
        }
        sound = [row for row in partners if row.name in failed and row.verdict is Verdict.HEALTHY]
        if sound:
            figures = [row.bus_bandwidth for row in sound if row.bus_bandwidth]
            reach = f", with rings of {rate(min(figures))} or more" if figures else ""
            yield (
                f"The fault follows this node: it failed with {ranges(row.name for row in sound)}, "
                f"which {'is' if len(sound) == 1 else 'are'} healthy{reach}."
            )
        elif not failed:
            yield "It showed in this node's own part of the NCCL test, which no partner affects."
    elif first.stage is Stage.POD_PROBE:
        yield "A pod made from the template saw it on this node, with no other node involved."
    elif first.stage:
        yield "It was read from this node's own hardware, with no other node involved."
    if report.backoff.failures > 1:
        yield f"It has not passed in {report.backoff.failures} runs in a row."
    if report.backoff.relapses:
        yield f"It failed again soon after a pass, {plural(report.backoff.relapses, 'time')}."


def partners_of(name: str, report: ReportStatus) -> list[str]:
    return sorted({member for trial in report.trials for member in trial.members} - {name})


def case_of(
    check: Check, row: Row, report: ReportStatus, usual: Baseline, others: Mapping[str, Row], now: datetime
) -> Case:
    """`usual` is what like nodes have, and `others` holds at least the node's partners."""
    host = unpack(HostFacts, report.evidence.host) or HostFacts(probe="host")
    partners = [others[name] for name in partners_of(row.name, report) if name in others]
    tests = tuple(_tests(check, row.name, report, {other.name: other for other in (row, *partners)}))
    failed = {test.job for test in tests if test.bad}
    telling = [trial for trial in report.trials if trial.job in failed and trial.log] or report.trials
    return Case(
        node=row,
        check=check.name,
        findings=report.findings,
        grounds=tuple(_grounds(report, tests, partners)),
        ladder=tuple(
            ladder(report, host, usual, check.spec.thresholds, lambda time: check.current(time, now))
        ),
        ports=tuple(_ports(report, host, usual)),
        trials=tests,
        partners=tuple(partners),
        log=next((trial.log for trial in reversed(telling) if trial.log), ()),
        history=report.history,
        last_probe_time=report.last_probe_time,
        last_pass_time=report.last_pass_time,
        retest_time=report.backoff.retest_time,
        overruled=report.overruled is not None,
    )
