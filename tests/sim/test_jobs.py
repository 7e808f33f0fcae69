"""The simulator's queue of jobs."""

from types import SimpleNamespace

import pytest

from trainready.facts.pod.template import Template
from trainready.rules.pod.template import SMALL_SHM_BYTES
from trainready.sim import SimError
from trainready.sim.cluster.job_queue import Training, is_open
from trainready.sim.hardware.fleet import parse
from trainready.sim.hardware.world import World
from trainready.sim.jobs import JobQueue, Jobs, TrainingJob


def test_it_fills_the_quota_and_no_more():
    jobs, queue = Jobs(nodes=(1, 64), seconds=(10, 20), failing=0.5), JobQueue(1)
    admitted = [list(queue.admit(jobs, 100, 0)) for _ in range(50)]
    assert all(36 < sum(job.nodes for job in some) <= 100 for some in admitted)
    every = [job for some in admitted for job in some]
    assert {job.fails for job in every} == {True, False}
    assert all(10 * (not job.fails) <= job.seconds <= 20 for job in every)
    assert not list(queue.admit(jobs, 100, 100))


def test_a_job_that_no_longer_fits_the_cluster_blocks_nothing():
    jobs, queue = Jobs(nodes=(8, 8), backfill=0), JobQueue(1)
    assert not list(queue.admit(jobs, 8, 1))
    assert [job.nodes for job in queue.admit(jobs, 2, 0)] == [2]


@pytest.mark.parametrize("jobs", ["{nodes: [4, 1]}", "{seconds: [0, 1]}", "{failing: 2}", "{size: 1}"])
def test_a_bad_queue_is_refused(jobs):
    with pytest.raises(SimError, match="jobs"):
        parse(f"jobs: {jobs}")


def test_a_closed_node_counts_only_while_it_has_a_job_and_pods_have_shared_memory():
    world, pods = World(parse("nodes: 5")), SimpleNamespace(items={})
    training = Training(None, world, SimpleNamespace(pods=pods))
    hard, soft = ({"taints": [{"effect": effect}]} for effect in ("NoSchedule", "PreferNoSchedule"))
    for name, spec in zip(world.hosts, (hard, hard, {"unschedulable": True}, soft, {}), strict=True):
        training._open.items[name] = is_open({"spec": spec})
    assert training.quota() == 2

    pod = pods.items["default/job"] = training._template(TrainingJob("job", 1, 10, False))
    pod["spec"]["nodeName"] = "gpu-0000"
    assert training.quota() == 3
    shm = Template.read(pod).shm_bytes
    assert shm is None or shm > SMALL_SHM_BYTES
