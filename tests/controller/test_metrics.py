"""Metrics and logs, for states that a simulated run does not reach."""

import json
import logging
from datetime import UTC, datetime

import pytest

from e2e.tools import ROOT
from tests.reconcile.fake_cluster import gpu, settled, slow_link, slow_nic
from trainready.api.report import Measurements, NodeFinding, ReportStatus
from trainready.api.status import CheckStatus
from trainready.controller.gpu_time import GpuTime, held_gpus
from trainready.controller.logs import ErrorCount, JsonFormatter
from trainready.controller.metrics import CheckSnapshot, Snapshot
from trainready.findings import Reason, finding
from trainready.reconcile.gates.policy import Gate

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def lines(snapshot):
    return [line for line in snapshot.exposition().decode().splitlines() if not line.startswith("#")]


def test_a_node_with_every_fault_stays_under_20_series():
    findings = [
        NodeFinding(**dict(finding(r, "m", device=d)), stage="Trials", seen=NOW) for r in Reason for d in "ab"
    ]
    figures = dict.fromkeys(Measurements.model_fields, 1) | {"link_speed": "2.5Gb/s"}
    measurements = Measurements(**figures | {"topology": None, "floor_origin": None})
    results = tuple(
        result.replace(expires=NOW.replace(year=3000)) for result in settled(2).reports[gpu(0)].results
    )
    report = ReportStatus(findings=findings, measurements=measurements, results=results)

    series = lines(Snapshot(NOW, True, checks=[CheckSnapshot("c", None, CheckStatus(), {"n": report})]))

    of_node = [line for line in series if 'node="n"' in line]
    assert len(set(of_node)) == len(of_node) == 15


def test_what_is_not_measured_has_no_series():
    check = CheckSnapshot("c", None, CheckStatus(), {"n": ReportStatus()})
    assert lines(
        Snapshot(NOW, True, checks=[check], gates=[Gate("Namespace", "n", "typo", True, False)])
    ) == [
        "trainready_leader 1.0",
        'trainready_test_gpu_seconds_total{check="c"} 0.0',
        'trainready_held_gpu_seconds_total{check="c"} 0.0',
        'trainready_node_verdict{check="c",node="n",verdict="Unknown"} 1.0',
        'trainready_gate_check_missing{check="typo",kind="Namespace",name="n"} 1.0',
        'trainready_gate_overridden{check="typo",kind="Namespace",name="n"} 0.0',
    ]


BUSBW = {"node_busbw_bytes_per_second", "node_expected_busbw_bytes_per_second"}
LINKS = {"node_link_speed_bytes_per_second", "node_nics"}


def figures_of(cluster, node):
    check = CheckSnapshot("c", cluster.spec, cluster.status, {node: cluster.reports[node]})
    names = {line.partition("{")[0] for line in lines(Snapshot(cluster.now, True, checks=[check]))}
    return {name.removeprefix("trainready_") for name in names} & (BUSBW | LINKS)


@pytest.mark.parametrize(
    ("fault", "left"),
    [
        pytest.param(slow_nic(1), BUSBW | LINKS, id="a slow trial is the evidence"),
        pytest.param(slow_link(1), LINKS, id="a failed host probe ends the trials"),
        pytest.param(
            {"kind": "probe-garbled", "node": gpu(1)}, BUSBW | LINKS, id="a silent one takes nothing away"
        ),
    ],
)
def test_only_current_figures_are_exported(fault, left):
    cluster = settled(4)
    assert figures_of(cluster, gpu(1)) == BUSBW | LINKS
    cluster.set_faults(fault)
    assert figures_of(cluster.run_again(), gpu(1)) == left
    cluster.edit(suspend=True)
    assert figures_of(cluster.wait(hours=25), gpu(1)) == figures_of(cluster, gpu(0)) == set()


def test_a_repair_has_the_age_of_its_state():
    cluster = settled(4, [{"kind": "xid", "node": gpu(1), "code": 79}]).wait(minutes=10)
    check = CheckSnapshot("c", cluster.spec, cluster.status, cluster.reports)
    (series,) = (line for line in lines(Snapshot(cluster.now, True, checks=[check])) if "node_repair" in line)
    labels, seconds = series.split()
    assert 'action="Reboot",check="c",node="gpu-0001",reason="GPUHardwareError",state="Requested"' in labels
    assert 600 <= float(seconds) < 660


def test_every_metric_is_documented():
    page = (ROOT / "docs/monitoring.md").read_text()
    for family in Snapshot(NOW, False).collect():
        assert f"`{family.name.removeprefix('trainready_')}{'_total' * (family.type == 'counter')}`" in page


def test_gpus_count_from_binding_to_the_pod_s_end():
    def pod(node, phase):
        spec = {"nodeName": node, "containers": [{"resources": {"limits": {"nvidia.com/gpu": "8"}}}]}
        return held_gpus(
            {"metadata": {"labels": {"trainready.io/check": "c"}}, "spec": spec, "status": {"phase": phase}}
        )

    now = 0
    meter, old = GpuTime(lambda: now), None
    for new in (pod(None, "Pending"), pod("n", "Pending"), pod("n", "Running"), pod("n", "Succeeded"), None):
        meter.changed(old, new)
        old, now = new, now + 10
    assert (meter.seconds("c"), meter.seconds("other")) == (8 * 20, 0)


def test_a_failure_is_counted_and_logged_as_one_line():
    error = ValueError("a\nb")
    record = logging.LogRecord(
        "trainready.kube.informer", logging.ERROR, "", 0, "%s", ('"x"\n',), (ValueError, error, None)
    )
    count = ErrorCount()
    count.handle(record)
    assert +count.by_component == {"watch": 1}
    line = JsonFormatter().format(record)
    assert "\n" not in line
    assert {"message": '"x"\n', "exception": "ValueError: a\nb", "level": "error"}.items() <= json.loads(
        line
    ).items()
