"""A sign orders a test, a test ends the sign, and no sign taints."""

from datetime import timedelta

import pytest

from tests.reconcile.fake_cluster import PASSED, gpu, settled, slow_link, slow_nic
from tests.reconcile.fake_jobs import exited
from tests.reconcile.queued_cluster import QueuedCluster
from trainready.sim.hardware.profiles import PROFILES

JOB = [gpu(number) for number in range(3)]


def suspects(cluster):
    return {name: report.suspicion.cause for name, report in cluster.reports.items() if report.suspicion}


def running(nodes=5, job=JOB, traffic="lockstep", **spec):
    cluster = settled(nodes, reserve={"maxNodes": 0}, **spec).wait(minutes=1)
    cluster.jobs.start("llm", job, traffic)
    return cluster.wait(minutes=1)


def request(cluster, words="jobs=team/llm"):
    cluster.request = f"{cluster.now} {words}"
    return cluster.until(lambda: cluster.status.last_handled_request == cluster.request)


def crash_in_place(cluster):
    name, body = next(iter(cluster.jobs.pods.items()))
    cluster.jobs.put(name, exited(body, cluster.now, restarts=True))


def test_a_failed_job_gets_its_slow_node_found():
    cluster = running()
    cluster.set_faults(slow_nic(1))
    cluster.jobs.end("llm", code=1)
    cluster.until(lambda: suspects(cluster))
    assert (suspects(cluster), cluster.taints()) == (dict.fromkeys(JOB, "JobFailed"), {})
    assert cluster.reports[gpu(2)].suspicion.message == (
        "Job team/llm failed: pod llm-0 on gpu-0000 exited with code 1"
    )
    cluster.wait(seconds=50)
    assert (suspects(cluster), cluster.taints()) == ({}, {gpu(1): "BusBandwidthLow"})


@pytest.mark.parametrize(("fails", "taints"), [(True, {gpu(1): "BusBandwidthLow"}), (False, {})])
def test_in_a_full_cluster_a_failure_earns_its_nodes_a_turn(fails, taints):
    cluster = QueuedCluster(4, minHealthy=1, reserve={"maxNodes": 4}).wait(minutes=10)
    cluster.set_faults(slow_nic(1))
    for name in ("first", "second", "third"):
        cluster.submit(name, 4, fails=fails and name == "first", minutes=10)
    assert cluster.wait(minutes=29).taints() == taints


def test_a_suspect_that_the_next_job_took_first_keeps_its_turn():
    cluster = QueuedCluster(2, minHealthy=1, reserve={"maxNodes": 2}).wait(minutes=10)
    cluster.submit("first", 2, fails=True, minutes=10)
    # The scheduler is quicker than the hold.
    lose, kept_from = [True], cluster._kept_from
    cluster._kept_from = lambda *arguments: not lose and kept_from(*arguments)
    cluster.until(lambda: any(report.turn for report in cluster.reports.values()))
    assert cluster.submit("second", 2, minutes=10).started
    lose.clear()
    cluster.submit("third", 2, hours=1)
    assert len(suspects(cluster.wait(minutes=5))) == 2
    assert not suspects(cluster.wait(minutes=15))


def test_a_job_that_completes_orders_nothing():
    cluster = running()
    writes = cluster.writes
    cluster.jobs.end("llm")
    assert cluster.wait(minutes=5).writes == writes


def test_a_crash_loop_is_written_once_and_leaves_the_nodes_fit():
    cluster = running()
    crash_in_place(cluster)
    writes = cluster.wait(minutes=1).writes
    for _ in range(5):
        crash_in_place(cluster)
        cluster.wait(minutes=1)
    assert (suspects(cluster), cluster.writes) == (dict.fromkeys(JOB, "JobFailed"), writes)
    assert (set(cluster.verdicts.values()), cluster.ready) == ({"Healthy"}, PASSED)


def test_a_sign_outlasts_probes_and_a_restart_and_does_not_return_after_its_test():
    cluster = running()
    crash_in_place(cluster)
    cluster.wait(minutes=1).restart()
    cluster.jobs.restart_operator()
    assert set(suspects(cluster.wait(minutes=70))) == set(JOB)
    before = len(cluster.created)
    cluster.jobs.end("llm", code=1, delete=False)
    assert cluster.wait(minutes=5).tested(before) >= set(JOB)
    before = len(cluster.created)
    cluster.restart()
    cluster.jobs.restart_operator()
    assert (suspects(cluster.wait(minutes=5)), cluster.tested(before)) == ({}, set())


def test_a_test_that_began_before_the_sign_does_not_end_it():
    cluster = running()
    cluster.request = "again"
    cluster.until(lambda: cluster.status.run)
    cluster.now += timedelta(seconds=5)
    cluster.jobs.end("llm", code=1)
    cluster.until(lambda: cluster.status.last_handled_request)
    assert set(suspects(cluster)) == set(JOB)
    assert not suspects(cluster.wait(minutes=1))


@pytest.mark.parametrize(
    ("traffic", "fault", "odd"),
    [
        pytest.param(
            "lockstep", {"kind": "plugin-short", "node": gpu(1), "rail": 5}, True, id="not in the pod"
        ),
        pytest.param("lockstep", {"kind": "plugin-short", "node": "*", "rail": 5}, False, id="in no pod"),
        pytest.param("lockstep", slow_nic(1), False, id="a slow NIC slows its fellows"),
        pytest.param("independent", slow_nic(1), True, id="unless they do not wait for it"),
        pytest.param("idle", slow_nic(1), False, id="an idle job"),
    ],
)
def test_the_periodic_probe_marks_the_odd_one_out(traffic, fault, odd):
    cluster = running(traffic=traffic)
    cluster.set_faults(fault)
    cluster.wait(minutes=65)
    assert (suspects(cluster), cluster.taints()) == ({gpu(1): "OddTraffic"} if odd else {}, {})
    if odd:
        assert "mlx5_9 on rail 5 carried" in cluster.reports[gpu(1)].suspicion.message


def test_a_request_for_a_running_job_probes_its_nodes_and_tests_them_when_it_ends():
    cluster = running()
    before = len(cluster.created)
    cluster.set_faults(slow_link(2))
    request(cluster)
    assert {task.nodes for task in cluster.created[before:]} == {(name,) for name in JOB}
    assert suspects(cluster) == dict.fromkeys(JOB[:2], "Requested")
    assert (cluster.taints(), cluster.reports[gpu(2)].jobs) == ({gpu(2): "LinkSpeedLow"}, ("team/llm",))
    assert (cluster.status.last_requested_run.nodes, cluster.status.last_requested_run.tested) == (3, 0)
    cluster.jobs.end("llm")
    assert cluster.wait(seconds=30).tested(before) >= set(JOB[:2])
    assert (suspects(cluster), cluster.reports[gpu(2)].jobs) == ({}, None)


def test_a_request_for_a_job_that_has_ended_tests_its_nodes_at_once():
    cluster = running(suspend=False)
    cluster.jobs.end("llm", delete=False)
    cluster.edit(suspend=True)
    assert request(cluster).exit_code(*JOB) == 0
    assert (suspects(cluster), cluster.status.last_requested_run.tested) == ({}, 3)


def test_a_request_for_a_job_without_pods_tests_nothing():
    cluster = running()
    before = len(cluster.created)
    assert request(cluster, "jobs=team/gone").created[before:] == []


@pytest.mark.exhaustive
def test_a_job_may_have_more_nodes_than_a_request_can_name():
    job = [gpu(number) for number in range(70)]
    cluster = settled(2, reserve={"maxNodes": 0})
    cluster.fleet["nodes"] = 72
    for number in range(2, 72):
        cluster.join(number)
    cluster.wait(minutes=1).jobs.start("llm", job)
    before = len(cluster.wait(minutes=1).created)
    request(cluster)
    assert sorted(task.nodes[0] for task in cluster.created[before:]) == job
    assert suspects(cluster) == dict.fromkeys(job, "Requested")


@pytest.mark.exhaustive
@pytest.mark.parametrize("profile", PROFILES)
def test_every_kind_of_server_shows_even_traffic(profile):
    cluster = running(2, JOB[:2], profile=profile)
    request(cluster)
    # A node under MIG cannot run NCCL, so its probe is its test.
    assert suspects(cluster) == ({} if "mig" in profile else dict.fromkeys(JOB[:2], "Requested"))
    rates = cluster.reports[gpu(0)].traffic.mbps
    assert len(set(rates)) == 1 and rates[0] >= 25_000
