"""Prometheus metrics, built at scrape time from the statuses and reports that the operator holds anyway.

No series is remembered between scrapes, so each one goes with its node or check and returns after a restart.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainready.api.report import NodeState, ReportStatus, Verdict
from trainready.api.spec import CheckSpec
from trainready.api.status import CheckStatus, Stage
from trainready.api.units import gigabytes, seconds
from trainready.controller.turn_metrics import TURN_GAUGES, TurnCounts, turn_values
from trainready.findings import Severity
from trainready.reconcile.gates.policy import Gate

# With its verdict, figures and repair, a node has at most 17 series.
MAX_FINDINGS_PER_NODE = 8

_GAUGES = {
    "check_ready": ("1 while the check admits jobs, else 0.", "check"),
    "check_condition": ("1 for each condition's present status.", "check condition status reason"),
    "check_age_seconds": ("Time since the last run finished.", "check"),
    "check_max_age_seconds": ("spec.maxAge.", "check"),
    "run_active_seconds": ("Time since the run in progress began, or 0.", "check"),
    "run_duration_seconds": ("How long the last run took.", "check"),
    "test_success": ("1 if the test's last run gave a result for every node that it tried.", "check test"),
    "test_duration_seconds": ("How long the test's last run took, over all of its nodes.", "check test"),
    "nodes": ("Selected nodes, by verdict.", "check verdict"),
    "nodes_tainted": ("Selected nodes with the unhealthy or the impaired taint.", "check"),
    "taints_held_back": ("Failing nodes that maxTainted leaves schedulable.", "check"),
    "findings": ("Nodes with a finding, or 1 for a finding about the check.", "check reason severity scope"),
    "node_verdict": ("1 for the node's present verdict.", "check node verdict"),
    "node_finding": ("1 for each of the node's worst failures and warnings.", "check node reason severity"),
    "node_busbw_bytes_per_second": ("Bus bandwidth, while the verdict rests on it.", "check node test"),
    "node_expected_busbw_bytes_per_second": ("The floor that it was judged against.", "check node test"),
    "node_link_speed_bytes_per_second": ("The rate of the slowest compute NIC that is up.", "check node"),
    "node_nics": ("Compute NICs that are up.", "check node"),
    "node_detection_seconds": ("How long the watcher's last failure took to reach the report.", "check node"),
    "node_repair_seconds": (
        "How long the node's repair has been in its state.",
        "check node action reason state",
    ),
    "gate_check_missing": ("1 if the gate names no existing check.", "kind name check"),
    "gate_overridden": ("1 while an override holds the gate open.", "kind name check"),
    **TURN_GAUGES,
}

_Sample = tuple[str, tuple[str, ...], float]


@dataclass(frozen=True)
class CheckSnapshot:
    name: str
    spec: CheckSpec | None
    status: CheckStatus
    reports: Mapping[str, ReportStatus]
    gpu_seconds: float = 0
    turns: TurnCounts = field(default_factory=TurnCounts)


@dataclass(frozen=True)
class Snapshot(Collector):
    """Shares nothing mutable with the operator, so it can be rendered in another thread."""

    now: datetime
    leading: bool
    errors: Mapping[str, int] = field(default_factory=dict)
    checks: Sequence[CheckSnapshot] = ()
    gates: Sequence[Gate] = ()

    def exposition(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("trainready_leader", "1 on the replica that holds the Lease.", self.leading)
        errors = CounterMetricFamily(
            "trainready_errors", "Failures in the operator's own work.", labels=["component"]
        )
        for component, count in self.errors.items():
            errors.add_metric([component], count)
        yield errors
        gpu_time = CounterMetricFamily(
            "trainready_test_gpu_seconds", "GPU time that test pods have held.", labels=["check"]
        )
        held_time = CounterMetricFamily(
            "trainready_held_gpu_seconds", "GPU time that turns have kept from jobs.", labels=["check"]
        )
        for check in self.checks:
            gpu_time.add_metric([check.name], check.gpu_seconds)
            held_time.add_metric([check.name], check.turns.gpu_seconds)
        yield from (gpu_time, held_time)

        gauges = {
            name: GaugeMetricFamily(f"trainready_{name}", meaning, labels=labels.split())
            for name, (meaning, labels) in _GAUGES.items()
        }
        for name, labels, value in self._samples():
            gauges[name].add_metric(labels, value)
        yield from gauges.values()

    def _samples(self) -> Iterator[_Sample]:
        for check in self.checks:
            yield from _check_samples(check, self.now)
            for node, report in check.reports.items():
                yield from _node_samples(check.name, node, report)
                if repair := report.repair:
                    labels = (check.name, node, repair.action.value, repair.reason.value, repair.state.value)
                    yield "node_repair_seconds", labels, (self.now - repair.since).total_seconds()
                if report.current(Stage.HOST_PROBE, self.now):
                    yield from _link_samples(check.name, node, report)
                if report.current(Stage.TRIALS, self.now):
                    yield from _busbw_samples(check.name, node, report)
        for gate in self.gates:
            yield "gate_check_missing", (gate.kind, gate.name, gate.check), gate.missing
            yield "gate_overridden", (gate.kind, gate.name, gate.check), gate.overridden


def _check_samples(check: CheckSnapshot, now: datetime) -> Iterator[_Sample]:
    name, status = (check.name,), check.status
    if (ready := status.condition("Ready")) is None:
        return
    yield "check_ready", name, ready.status == "True"
    for condition in status.conditions:
        if condition.type not in ("Reconciling", "Stalled"):
            yield "check_condition", (*name, condition.type, condition.status, condition.reason), 1
    if check.spec:
        yield "check_max_age_seconds", name, seconds(check.spec.max_age)
        for metric, value in turn_values(check.spec, check.reports.values(), check.turns, now):
            yield metric, name, value
    yield "run_active_seconds", name, (now - status.run.start_time).total_seconds() if status.run else 0
    if last := status.last_run:
        yield "check_age_seconds", name, (now - last.completion_time).total_seconds()
        yield "run_duration_seconds", name, (last.completion_time - last.start_time).total_seconds()
    for test in status.last_tests:
        labels = (*name, test.name.value)
        yield "test_success", labels, test.succeeded
        yield "test_duration_seconds", labels, (test.completion_time - test.start_time).total_seconds()
    if status.nodes:
        for verdict in Verdict:
            yield "nodes", (*name, verdict.value), getattr(status.nodes, verdict.lower())
        yield "nodes_tainted", name, status.nodes.tainted
    yield "taints_held_back", name, status.taints_held_back

    # The status lists only the worst findings, so those of nodes are counted from the reports.
    counts = Counter({(f.reason, f.severity, f.scope) for f in status.findings if not f.nodes})
    for report in check.reports.values():
        if report.findings:
            counts.update({(f.reason, f.severity, f.scope) for f in report.findings})
    for kind, count in sorted(counts.items()):
        yield "findings", (*name, *(part.value for part in kind)), count


def _detection_seconds(report: ReportStatus) -> int | None:
    """The watcher's delay, while the node has the failure that it found."""
    seen, life = report.result(Stage.WATCHER), report.life
    found_it = seen and life.state is NodeState.FAILED and life.since and seen.time >= life.since
    return report.watch.detection_seconds if found_it and report.watch else None


def _node_samples(check: str, node: str, report: ReportStatus) -> Iterator[_Sample]:
    yield "node_verdict", (check, node, report.verdict.value), 1
    if (delay := _detection_seconds(report)) is not None:
        yield "node_detection_seconds", (check, node), delay
    kinds = dict.fromkeys((f.reason, f.severity) for f in report.findings if f.severity is not Severity.INFO)
    for reason, severity in list(kinds)[:MAX_FINDINGS_PER_NODE]:
        yield "node_finding", (check, node, reason.value, severity.value), 1


def _busbw_samples(check: str, node: str, report: ReportStatus) -> Iterator[_Sample]:
    figures = report.measurements
    for name, test, value in (
        ("node_busbw_bytes_per_second", "ring", figures.bus_bandwidth),
        ("node_busbw_bytes_per_second", "alone", figures.node_bus_bandwidth),
        ("node_expected_busbw_bytes_per_second", "ring", figures.expected_bus_bandwidth),
        ("node_expected_busbw_bytes_per_second", "alone", figures.expected_node_bus_bandwidth),
    ):
        if value is not None:
            yield name, (check, node, test), round(value * 1e9)


def _link_samples(check: str, node: str, report: ReportStatus) -> Iterator[_Sample]:
    figures = report.measurements
    if figures.link_speed:
        yield "node_link_speed_bytes_per_second", (check, node), round(gigabytes(figures.link_speed) * 1e9)
    if figures.nics is not None:
        yield "node_nics", (check, node), figures.nics
