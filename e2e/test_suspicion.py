"""A slow job and then a failed one on a real API server, as the person on call meets them."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from e2e.sim_cluster import fault, gpu
from trainready.api.units import timestamp
from trainready.cli import app

PODS = "/api/v1/namespaces/default/pods"
NODES = [gpu(number) for number in range(3)]


def start_job(sim, name):
    limits = {"nvidia.com/gpu": 8, "rdma/ib": 8}
    container = {"name": "train", "image": "train:1", "resources": {"limits": limits}}
    for index, node in enumerate(NODES):
        metadata = {"name": f"{name}-{index}", "labels": {"kueue.x-k8s.io/pod-group-name": name}}
        spec = {"restartPolicy": "Never", "nodeName": node, "containers": [container]}
        sim.api.create(PODS, {"metadata": metadata, "spec": spec})
    sim.wait("the job", lambda: {pod["status"]["phase"] for pod in sim.api.items(PODS)} == {"Running"})


def end_pod(sim, name, code):
    (status,) = sim.api.get(f"{PODS}/{name}")["status"]["containerStatuses"]
    end = status["state"]["running"] | {"exitCode": code, "finishedAt": timestamp(datetime.now(UTC))}
    status |= {"state": {"terminated": end}, "ready": False, "started": False}
    phase = "Failed" if code else "Succeeded"
    sim.api.patch(f"{PODS}/{name}/status", {"status": {"phase": phase, "containerStatuses": [status]}})


def signs(sim):
    return {
        node: report["suspicion"]["cause"] for node, report in sim.reports().items() if "suspicion" in report
    }


@pytest.fixture
def cluster(sim):
    sim.set_fleet(nodes=4)
    sim.run(minHealthy="25%")
    yield sim
    sim.kubectl("delete", "pods", "--all", "--force", "--wait=false")


@pytest.mark.exhaustive
def test_a_slow_job_is_probed_at_once_and_a_failed_one_gets_its_nodes_tested(cluster):
    sim = cluster
    start_job(sim, "llm")
    sim.change_fleet(faults=[fault("plugin-short", 1, rail=5), fault("link-speed", 2, rail=2, gbps=100)])

    ran = sim.cli("run", "--job", "default/llm", "--wait")
    assert ran.returncode == 1 and "gpu-0002: Unhealthy" in ran.stdout, ran.stdout + ran.stderr
    assert signs(sim) == {gpu(0): "Requested", gpu(1): "OddTraffic"}
    assert sim.taints() == {gpu(2): "LinkSpeedLow"}
    answer = json.loads(sim.cli("diagnose", "--job", "default/llm", "-o", "json").stdout)
    assert [(odd["node"], odd["rail"]) for odd in answer["job"]["oddRails"]] == [(gpu(1), 5)]
    assert [node["name"] for node in answer["job"]["nodes"] if not node["validPass"]] == [gpu(2)]
    assert answer["next"] == "trainready explain gpu-0002"
    assert "Jobs on failing nodes\n  default/llm: gpu-0002" in sim.cli("status").stdout
    kubeconfig = {"KUBECONFIG": str(sim.directory / "kubeconfig")}
    typed = {
        "_TRAINREADY_COMPLETE": "complete_bash",
        "COMP_WORDS": "trainready run --job def",
        "COMP_CWORD": "3",
    }
    assert CliRunner().invoke(app, prog_name="trainready", env=kubeconfig | typed).stdout == "default/llm\n"

    # The job completes, and its pods stay.
    sim.change_fleet(faults=[])
    for index in range(3):
        end_pod(sim, f"llm-{index}", 0)
    ran = sim.cli("run", "--job", "default/llm", "--wait")
    assert (ran.returncode, signs(sim), sim.taints()) == (0, {}, {}), ran.stdout + ran.stderr
    sim.kubectl("delete", "pods", "--all", "--force")

    # The next job fails, and its controller deletes every pod at once.
    start_job(sim, "retry")
    sim.change_fleet(faults=[fault("nic-slow", 1, rail=5, factor=0.5)])
    end_pod(sim, "retry-0", 1)
    sim.kubectl("delete", "pods", "--all", "--force")
    assert sim.wait("the slow node's taint", sim.taints) == {gpu(1): "BusBandwidthLow"}
    sim.wait("the suspicion to end", lambda: not signs(sim))
