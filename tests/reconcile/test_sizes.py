"""Reports and status stay within their bounds, whatever nodes and logs say."""

import json
from dataclasses import replace

from tests.reconcile.fake_cluster import FakeCluster, gpu
from trainready.api.report import NodeFinding
from trainready.api.storage import fitted, report_name, report_object
from trainready.api.trial import RailReading
from trainready.findings import Reason, finding
from trainready.reconcile.run import start

NOISE = "\x1b[31m<b>\u202e漢字\n" * 2000


def noisy(reason, node):
    found = finding(reason, NOISE, node=node, device=NOISE + node, observed=NOISE, expected=NOISE, fix=NOISE)
    return NodeFinding(**dict(found), stage="HostProbe", run="earlier")


def test_text_from_outside_becomes_one_short_printable_line():
    message = noisy(Reason.LINK_DOWN, "a").message
    assert message.isprintable() and len(message.encode()) <= 500 and "<b>" in message


def test_a_report_full_of_noise_fits_24_kib():
    report = FakeCluster(2).wait(seconds=0).reports[gpu(0)]
    rails = tuple(RailReading(rail=n, bus_bandwidth=20, write_bandwidth=20) for n in range(16))
    trial = report.trials[0].replace(log=("x" * 220,) * 5, rails=rails)
    findings = (noisy(Reason.LINK_DOWN, gpu(0)),) * 8
    results = tuple(result.replace(findings=findings) for result in report.results[:2])
    report = report.replace(findings=findings, results=results, trials=(trial,) * 10)

    stored = report_object("check", "uid", gpu(0), fitted(report))

    assert len(json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode()) <= 24 * 1024
    assert len(stored["status"]["trials"]) == 10 and stored["status"]["findings"]


def test_the_status_of_a_large_broken_fleet_fits_32_kib():
    cluster = FakeCluster(1, remediation={"mode": "Observe"}).wait(seconds=0)
    node, report, reasons = cluster.nodes[gpu(0)], cluster.reports[gpu(0)], list(Reason)
    for number in range(600):
        name = f"{number}-{'n' * 240}"
        cluster.nodes[name] = replace(node, name=name)
        host = report.results[0].replace(findings=(noisy(reasons[number % 40], name),))
        cluster.reports[name] = report.replace(results=(host, *report.results[1:]))
    cluster.review_at = None

    cluster.step()

    assert cluster.status.nodes.selected == 601 and cluster.status.findings[0].count == 15
    assert len(json.dumps(cluster.status.as_json(), ensure_ascii=False).encode()) <= 32 * 1024


def test_report_names_are_distinct_and_valid():
    assert report_name("a-b", "c") != report_name("a", "b-c")
    assert len(report_name("c" * 63, "n" * 253)) <= 253


def test_work_in_flight_is_bounded_and_a_round_is_finished_batch_by_batch(monkeypatch):
    monkeypatch.setattr(start, "MAX_PROBES", 4)
    monkeypatch.setattr(start, "MAX_STARTING_WORKERS", 2)
    cluster, most = FakeCluster(16, nccl={"groupSize": 2}), {}

    def count(_):
        for live in cluster.live.values():
            starting = sum(len(other.task.nodes) for other in cluster.live.values() if not other.pods)
            most[live.task.is_job] = max(most.get(live.task.is_job, 0), starting)

    cluster.watchers.append(count)
    cluster.wait(seconds=0)

    assert most == {False: 4, True: 2}
    assert (
        cluster.status.nodes.healthy,
        cluster.status.last_run.rounds,
        cluster.status.last_run.mpi_jobs,
    ) == (
        16,
        1,
        8,
    )
