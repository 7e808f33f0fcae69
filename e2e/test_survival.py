"""Crashes, a second replica and a misbehaving API server delay a run, and never change a verdict."""

import os
import signal
from contextlib import ExitStack
from random import Random

import pytest

from e2e.api import MPI_JOBS, NODES, OUR_PODS, Api
from e2e.chaos_run import QUICK_LEASE, ChaosRun
from e2e.proxy import proxied
from e2e.sim_cluster import fault, gpu

LEASE = "/apis/coordination.k8s.io/v1/namespaces/trainready-system/leases/trainready"
IMPATIENT = "from trainready.kube import client; client.WATCH_SILENCE_SECONDS = 3"


@pytest.mark.exhaustive
def test_kill_9_at_random_moments(bare_sim):
    bare_sim.stop_operator()
    chaos = ChaosRun(bare_sim)

    assert chaos.kill_at_random(Random(1), most=3) == 3

    chaos.verify()


@pytest.mark.exhaustive
def test_errors_silent_watches_and_rotated_tokens(bare_sim):
    sim = bare_sim
    with proxied(sim, seed=1) as proxy:
        sim.use_operator(kubeconfig=proxy.kubeconfig, prelude=IMPATIENT)
        chaos = ChaosRun(sim)
        sim.wait("the run", lambda: sim.status().get("run"))
        proxy.failure_rate = 0.12
        sim.wait("the pod probes", lambda: sim.status()["run"]["stage"] != "HostProbe")
        sim.wait("a silent watch", lambda: proxy.injected["silence"] or proxy.silence_watches())
        sim.wait("an MPIJob", lambda: sim.status()["run"]["stage"] == "Trials")
        proxy.rotate_token()

        chaos.verify()

        assert proxy.injected.keys() == {401, 409, 410, 429, 500, 503, "silence"}


@pytest.mark.exhaustive
def test_an_api_server_restart(bare_sim):
    sim = bare_sim
    sim.use_operator(*QUICK_LEASE)
    chaos = ChaosRun(sim)
    sim.wait("an MPIJob", lambda: sim.api.items(MPI_JOBS), poll=0.01)

    os.kill(int((sim.directory / "kube-apiserver.pid").read_text()), signal.SIGKILL)
    sim.wait("the API server to go", lambda: not sim.api.is_up())
    sim.wait("the API server", sim.api.is_up)

    chaos.start_recording()
    chaos.verify(nothing_repeated=False)


@pytest.mark.exhaustive
def test_deleted_pods_jobs_and_nodes(sim):
    sim.set_fleet(nodes=5, podSeconds=0.7)
    sim.create()
    for prefix, path in (("host", OUR_PODS), ("pod", OUR_PODS), ("nccl", MPI_JOBS)):
        names = sim.wait(
            prefix, lambda prefix=prefix: [n for n in sim.leftovers() if n.startswith(prefix)], poll=0.02
        )
        sim.api.delete(f"{path}/{min(names, key=len)}")
    sim.wait(
        "the next round", lambda: sim.status()["run"]["round"] == 2 and sim.api.items(MPI_JOBS), poll=0.02
    )

    sim.change_fleet(nodes=4)

    assert sim.answer()["message"] == "4 of 4 nodes healthy" and sim.findings() == {}


@pytest.mark.exhaustive
def test_a_training_pod_preempts_a_test_and_nobody_is_blamed(sim):
    sim.set_fleet(nodes=3, podSeconds=1)
    sim.create()
    sim.wait("a launcher", lambda: [name for name in sim.leftovers() if "launcher" in name], poll=0.02)
    container = {"name": "train", "image": "train", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    pod = {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": gpu(1)}}
    pods = "/api/v1/namespaces/default/pods"

    sim.api.create(pods, {"metadata": {"name": "urgent"}, "spec": pod})

    assert sim.answer()["status"] == "True" and sim.findings() == {}
    assert sim.verdicts() == {gpu(0): "Healthy", gpu(1): "Untested", gpu(2): "Healthy"}
    assert sim.api.get(f"{pods}/urgent")["status"]["phase"] == "Running"
    sim.api.delete(f"{pods}/urgent")
    sim.wait("the overdue test", lambda: sim.status()["nodes"]["healthy"] == 3)


@pytest.mark.exhaustive
def test_a_replica_that_lost_the_lease_writes_nothing_more(bare_sim):
    sim = bare_sim
    with proxied(sim) as proxy:
        sim.use_operator(*QUICK_LEASE, kubeconfig=proxy.kubeconfig)
        first = sim.operator

        def pause(path):
            """In the middle of the write that starts the run, which an Event is to follow."""
            if path.endswith("/check/status"):
                proxy.before_write = None
                first.send_signal(signal.SIGSTOP)

        def holder():
            return Api(sim.directory / "kubeconfig").get(LEASE)["spec"]["holderIdentity"]

        with ExitStack() as stack:
            stack.callback(first.send_signal, signal.SIGCONT)
            proxy.before_write = pause
            chaos = ChaosRun(sim)
            sim.wait("the run", lambda: sim.status().get("run"))
            second = sim.spawn_operator(*QUICK_LEASE, name="second")
            stack.callback(second.terminate)
            sim.wait("the second to lead", lambda: f"-{second.pid}-" in holder())
            written = len(proxy.writes)
            first.send_signal(signal.SIGCONT)
            chaos.verify()

            assert [path for path in proxy.writes[written:] if "leases" not in path] == []
        sim.wait("the first to lead again", lambda: f"-{first.pid}-" in holder())


def test_a_taint_written_at_the_same_instant_as_ours_survives(bare_sim):
    sim, theirs = bare_sim, {"key": "example.com/repair", "effect": "NoSchedule"}
    admin, raced = Api(sim.directory / "kubeconfig"), []

    def race(path):
        if path == f"{NODES}/{gpu(1)}" and not raced:
            raced.append(admin.patch(path, {"spec": {"taints": [theirs], "unschedulable": True}}))

    with proxied(sim) as proxy:
        proxy.before_write = race
        sim.use_operator(
            "--unhealthy-taint",
            "status-taint.cluster-autoscaler.kubernetes.io/gpu",
            kubeconfig=proxy.kubeconfig,
        )
        sim.set_fleet(nodes=3, faults=[fault("link-down", 1, rail=0)])
        sim.run()
        assert raced and sim.taints("status-taint.cluster-autoscaler.kubernetes.io/gpu") == {
            gpu(1): "LinkDown"
        }

        sim.delete()

    spec = sim.node(gpu(1))["spec"]
    assert (spec["taints"], spec["unschedulable"]) == ([theirs], True)
