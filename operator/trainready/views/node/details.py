"""One node's findings, and the evidence that they rest on."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from pydantic import Field

from trainready.api.names import OPT_OUT_LABEL
from trainready.api.open_findings import causes_of
from trainready.api.report import GpuNic, NodeFinding, PastRun, ReportStatus
from trainready.api.status import Stage
from trainready.api.units import Bandwidth, Time
from trainready.facts.host import HostFacts
from trainready.facts.packed import unpack
from trainready.findings import Model, Severity
from trainready.reconcile.remediation.taints import BUDGET_EXCEEDED
from trainready.rules.baseline import Baseline, place
from trainready.rules.network.switch_ports import with_own_ports
from trainready.topology.leaves import cables_of, leaves_of
from trainready.topology.wiring import switch_names
from trainready.views.ages import Age, age_of, age_of_trials
from trainready.views.check import CheckView
from trainready.views.node.checklist import Layer, checklist
from trainready.views.node.identity import Identity, identity_of
from trainready.views.node.nccl_tests import TrialStep, trial_steps, with_variables
from trainready.views.node.reasoning import reasoning
from trainready.views.rows import NodeRow


class PortRow(GpuNic):
    """A line of the GPU-to-NIC table."""

    pci_address: str | None = None
    link: str | None = None
    switch: str | None = None
    """The switch at the other end of its cable. Planes and bonds have several."""
    switch_port: str | None = None
    bus_bandwidth: Bandwidth | None = None
    """The bandwidth of this rail alone, in the last pair that tried it."""
    write_bandwidth: Bandwidth | None = None
    reasons: tuple[str, ...] = ()


class NodeDetails(Model):
    node: NodeRow
    check: str
    identity: Identity
    findings: tuple[NodeFinding, ...]
    reasoning: tuple[str, ...] = Field(serialization_alias="grounds")
    """Why the first finding can be believed, or how far."""
    checklist: tuple[Layer, ...] = Field(serialization_alias="ladder")
    ports: tuple[PortRow, ...]
    trials: tuple[TrialStep, ...]
    trials_age: Age | None
    """The age of the trials, and of the figures for single rails."""
    probe_age: Age | None
    partners: tuple[NodeRow, ...]
    log: tuple[str, ...]
    history: tuple[PastRun, ...]
    last_probe_time: Time | None
    last_pass_time: Time | None
    retest_time: Time | None
    overruled: bool
    why_untainted: str | None

    @property
    def fails(self) -> bool:
        return any(found.fails for found in self.findings)


def _ports(report: ReportStatus, host: HostFacts, baseline: Baseline) -> Iterator[PortRow]:
    nics = {nic.name: nic for nic in host.nics or ()}
    nics |= {nic.name: nic for nic in place(host, baseline).nics if nic}
    alone = {reading.rail: reading for trial in report.shown_trials for reading in trial.rails}
    notable = [found for found in report.findings if found.severity is not Severity.INFO]
    cables = cables_of(report).cables if report.cabling else ()
    names = switch_names(leaves_of(report))
    for entry in report.gpu_nic_map:
        ends = [cable.neighbor for cable in cables if cable.nic == entry.nic and cable.neighbor]
        nic, reading = nics.get(entry.nic or ""), alone.get(-1 if entry.rail is None else entry.rail)
        link = (f"{nic.gbps:g}Gb/s" if nic.up and nic.gbps else nic.state) if nic else None
        named = (
            found.reason.value
            for found in notable
            if (found.rail is not None and found.rail == entry.rail)
            or {entry.nic, f"GPU{entry.gpu}"}.intersection((found.device or "-").split(","))
        )
        yield PortRow(
            **dict(entry),
            pci_address=nic.address if nic else None,
            link=link if entry.nic else "missing",
            switch=", ".join(names.get(end.id, end.id) for end in ends) or None,
            switch_port=", ".join(end.port for end in ends) or None,
            bus_bandwidth=reading.bus_bandwidth if reading else None,
            write_bandwidth=reading.write_bandwidth if reading else None,
            reasons=tuple(dict.fromkeys(named)),
        )


def partners_of(name: str, report: ReportStatus) -> list[str]:
    return sorted({member for trial in report.shown_trials for member in trial.members} - {name})


def _why_untainted(check: CheckView, row: NodeRow, report: ReportStatus) -> str | None:
    """Why a node has no taint, though its failure calls for one."""
    if row.overruled:
        return "a person released the node"
    if not (causes_of(report) or row.held):
        return None
    if check.spec.remediation.mode == "Observe":
        return "the check only observes"
    if row.opted_out:
        return f"the node has the label {OPT_OUT_LABEL}"
    # An older operator records no holds, and only Ready tells of its budget.
    ready = check.status.condition("Ready")
    if row.held_back or (not row.held and ready and ready.reason == BUDGET_EXCEEDED):
        return f"held back by maxTainted ({check.spec.remediation.max_tainted})"
    return None


def details_of(
    check: CheckView,
    row: NodeRow,
    report: ReportStatus,
    baseline: Baseline,
    others: Mapping[str, NodeRow],
    now: datetime,
) -> NodeDetails:
    """One node's details. `baseline` is what like nodes have, and `others` holds at least its partners."""
    host = unpack(HostFacts, report.evidence.host) or HostFacts(probe="host")
    partners = [others[name] for name in partners_of(row.name, report) if name in others]
    steps = tuple(trial_steps(check, row.name, report, {other.name: other for other in (row, *partners)}))
    failed = {step.job for step in steps if step.bad}
    ran = with_variables(report)
    relevant = [trial for trial in ran if trial.job in failed and trial.log] or ran
    return NodeDetails(
        node=row,
        check=check.name,
        identity=identity_of(row, report.findings, host, baseline),
        findings=with_own_ports(report),
        reasoning=tuple(reasoning(row, report, check.status, steps, partners)),
        checklist=tuple(checklist(report, host, baseline, check.spec.thresholds, now)),
        ports=tuple(_ports(report, host, baseline)),
        trials=steps,
        trials_age=age_of_trials(report, now),
        probe_age=age_of(report, Stage.HOST_PROBE, now),
        partners=tuple(partners),
        log=next((trial.log for trial in reversed(relevant) if trial.log), ()),
        history=report.history,
        last_probe_time=report.last_probe_time,
        last_pass_time=report.last_pass_time,
        retest_time=report.backoff.retest_time,
        overruled=row.overruled,
        why_untainted=None if row.taints else _why_untainted(check, row, report),
    )
