"""Turns between jobs, against the real kube-scheduler. Kueue's part is played as its source does it."""

import pytest

from e2e.api import OUR_PODS
from e2e.sim_cluster import fault, gpu
from e2e.turns import CLASSES, JOB, PODS, end, node_of, pods_of, runs, start, turn_pods, wait_until_reserved

QUOTAS = "/api/v1/namespaces/trainready-system/resourcequotas"


@pytest.fixture
def sim(sim):
    yield sim
    sim.api.delete(f"{PODS}?gracePeriodSeconds=0")
    sim.api.delete(QUOTAS)


def full(sim, nodes, held, priority=None, reserve=None, **fleet):
    """A cluster that is full of one job, with a check that has reserved `held` of its nodes."""
    sim.set_fleet(nodes=nodes, **fleet)
    start(sim, "first", nodes, priority)
    sim.wait("the first job", lambda: len(node_of(sim, "first")) == nodes)
    sim.create(minHealthy=1, reserve={"maxNodes": held} | (reserve or {}))
    return wait_until_reserved(sim, held)


def healthy(sim):
    return {name for name, verdict in sim.verdicts().items() if verdict == "Healthy"}


def test_nodes_are_tested_before_the_waiting_job_gets_them(sim):
    """The job's pods are pinned to their nodes, as Kueue's topology-aware scheduling does."""
    reserved = full(sim, 3, 2)
    start(sim, "next", [gpu(number) for number in range(3)])
    theirs, ours = sim.api.record(PODS), sim.api.record(OUR_PODS)

    end(sim, "first")

    # A pod that the scheduler fails to try again would wait for five minutes.
    sim.wait("the next job", lambda: runs(sim, "next", 3), seconds=120)
    assert healthy(sim) == reserved and sim.findings() == {}
    sim.wait("the turn's pods to go", lambda: not turn_pods(sim, "hold") and not turn_pods(sim, "timer"))
    events = [pod for _, pod in ours.events()]
    timers = {p["spec"]["nodeName"] for p in events if p["metadata"]["name"].startswith("timer-")}
    assert timers == reserved
    conditions = (
        c for pod in (*events, *(p for _, p in theirs.events())) for c in pod["status"].get("conditions", ())
    )
    assert not any(condition["type"] == "DisruptionTarget" for condition in conditions)


@pytest.mark.exhaustive
def test_a_slow_nic_is_tainted_before_the_next_job_can_land_on_it(sim):
    full(sim, 5, 5, priority=1000, faults=[fault("nic-slow", 2, rail=5, factor=0.4)])
    start(sim, "next", 5, priority=1000)
    end(sim, "first")
    sim.wait("the next job", lambda: len(node_of(sim, "next")) >= 4)
    assert list(sim.taints()) == [gpu(2)] and gpu(2) not in node_of(sim, "next")


@pytest.mark.exhaustive
def test_a_reservation_does_not_keep_one_job_from_preempting_another(sim):
    full(sim, 1, 1)
    sim.stop_operator()
    start(sim, "urgent", 1, priority=10)
    sim.wait("the urgent job", lambda: node_of(sim, "urgent"), seconds=60)
    assert not pods_of(sim, "first")


@pytest.mark.exhaustive
@pytest.mark.parametrize("dies", ["while the job runs", "during the turn"])
def test_a_dead_operator_holds_no_node_past_the_timeout(sim, dies):
    sim.set_fleet(nodes=2, missingImages=["never"])
    start(sim, "first", 2)
    sim.wait("the first job", lambda: len(node_of(sim, "first")) == 2)
    sim.create(minHealthy=1, reserve={"maxNodes": 2, "timeout": "20s"}, nccl={"image": "never"})
    wait_until_reserved(sim, 2)
    start(sim, "next", [gpu(0), gpu(1)])

    def workers():
        return [
            p
            for p in sim.api.items(OUR_PODS)
            if "-worker-" in p["metadata"]["name"] and p["spec"].get("nodeName")
        ]

    if dies == "during the turn":
        end(sim, "first")
        sim.wait("the workers", lambda: len(workers()) == 2)
        sim.stop_operator(kill=True)
    else:
        sim.stop_operator(kill=True)
        end(sim, "first")
        sim.wait(
            "the reservations", lambda: all(p["spec"].get("nodeName") for p in turn_pods(sim, "reservation"))
        )
    assert not node_of(sim, "next")
    sim.wait("the next job", lambda: runs(sim, "next", 2), seconds=120)


@pytest.mark.exhaustive
def test_nodes_beyond_the_budget_are_let_go_when_jobs_end_together(sim):
    sim.set_fleet(nodes=4)
    for number in range(4):
        start(sim, f"first-{number}", [gpu(number)])
    sim.wait("the first jobs", lambda: all(runs(sim, f"first-{number}", 1) for number in range(4)))
    sim.create(minHealthy=1, reserve={"maxNodes": 1}, nccl={"image": "never"})
    sim.change_fleet(missingImages=["never"])
    wait_until_reserved(sim, 4)
    start(sim, "next", [gpu(number) for number in range(4)])

    sim.api.delete(f"{PODS}?labelSelector={JOB}!=next")

    sim.wait("three nodes to be let go", lambda: runs(sim, "next", 3), seconds=45)
    assert len(turn_pods(sim, "timer")) == 1


@pytest.mark.exhaustive
def test_a_drain_is_not_held_up(sim):
    full(sim, 2, 2)
    drained = sim.kubectl("drain", gpu(0), "--force", "--ignore-daemonsets", "--timeout=60s")
    assert drained.returncode == 0, drained.stderr
    assert wait_until_reserved(sim, 1) == {gpu(1)}


@pytest.mark.exhaustive
def test_reservations_that_fill_a_quota_are_withdrawn(own_sim):
    sim = own_sim
    sim.start(nodes=2, busy=[gpu(0), gpu(1)])
    hard = {"requests.nvidia.com/gpu": "8"}
    sim.api.create(QUOTAS, {"metadata": {"name": "gpus"}, "spec": {"hard": hard}})
    sim.api.patch(f"{QUOTAS}/gpus/status", {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})
    sim.use_operator()
    sim.create(minHealthy=1, reserve={"maxNodes": 2})

    def paused():
        return [e["message"] for e in sim.api.items("/api/v1/events") if e["reason"] == "TurnsPaused"]

    assert "exceeded quota" in sim.wait("the Event", paused)[0]
    sim.wait("the reservations to go", lambda: not turn_pods(sim, "reservation"))


@pytest.mark.exhaustive
def test_a_queue_of_jobs_keeps_running_while_every_node_gets_its_pass(sim):
    sim.set_fleet(nodes=4, jobs={"nodes": [1, 4], "seconds": [2, 4], "failing": 0.3})
    jobs = sim.api.record(PODS)
    sim.create(minHealthy=1, reserve={"maxNodes": 2})
    sim.wait("every node to pass", lambda: len(healthy(sim)) == 4)
    latest = max(pod["metadata"]["name"] for pod in sim.api.items(PODS) or [{"metadata": {"name": ""}}])
    sim.wait(
        "later jobs",
        lambda: any(
            p["metadata"]["name"] > latest and p["spec"].get("nodeName") for p in sim.api.items(PODS)
        ),
    )
    sim.change_fleet(jobs=None)
    assert "Succeeded" in {pod["status"]["phase"] for _, pod in jobs.events()} and not sim.taints()


@pytest.mark.exhaustive
def test_deleting_the_check_leaves_no_reservation_and_no_class(sim):
    full(sim, 1, 1)
    sim.delete()
    assert not [pod for pod in turn_pods(sim, "reservation") if "deletionTimestamp" not in pod["metadata"]]
    sim.wait("the class to go", lambda: not sim.api.items(f"{CLASSES}?labelSelector=trainready.io/check"))
