"""Apply a check, and the bad nodes are tainted."""

import json
from pathlib import Path

import pytest

from e2e.api import CHECKS, MPI_JOBS, NODES, REPORTS, TEST_PODS
from e2e.sim_cluster import fault, gpu

EXAMPLE = Path(__file__).parents[1] / "healthcheck.yaml"


@pytest.mark.parametrize(
    "nodes", [1, 3, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (2, 5, 32))]
)
def test_a_healthy_fleet_is_ready_with_no_finding(sim, nodes):
    sim.set_fleet(nodes=nodes)
    assert sim.kubectl("apply", "-f", EXAMPLE).returncode == 0

    waited = sim.kubectl("wait", "--for=condition=Ready", "thc/h100", "--timeout=200s")

    assert waited.returncode == 0, sim.status("h100")
    status = sim.status("h100")
    assert status["nodes"]["healthy"] == status["nodes"]["selected"] == nodes
    assert [finding for finding in status["findings"] if finding["severity"] != "Info"] == []
    assert (status["lastRun"]["rounds"], status["lastRun"]["mpiJobs"]) == (1, -(-nodes // 8))
    conditions = {condition["type"]: condition["status"] for condition in status["conditions"]}
    assert conditions.pop("Reconciling") == conditions.pop("Stalled") == "False"
    assert conditions.pop("FabricHealthy") == ("True" if nodes > 1 else "Unknown")
    assert conditions.pop("Tested") == "True"
    assert set(conditions.values()) == {"True"} and len(conditions) == 7
    assert all("passed.trainready.io/h100" in node["metadata"]["labels"] for node in sim.api.items(NODES))
    assert all(len(json.dumps(report)) < 16 * 1024 for report in sim.api.items(REPORTS))


def test_each_fault_taints_its_node_until_it_is_repaired_or_the_check_deleted(sim):
    faults = [
        fault("link-speed", 1, rail=2, gbps=100),
        fault("link-down", 3, rail=0),
        fault("gdr-off", 5),
        fault("no-verbs", 7),
        fault("nic-slow", 9, rail=5, factor=0.5),
    ]
    sim.set_fleet(nodes=12, nodesPerBlock=6, faults=faults)
    untouched = {node["metadata"]["name"]: node for node in sim.api.items(NODES)}

    ready = sim.run(minHealthy=7, remediation={"maxTainted": "50%"})

    expected = {
        gpu(1): "LinkSpeedLow",
        gpu(3): "LinkDown",
        gpu(5): "GDROff",
        gpu(7): "SocketFallback",
        gpu(9): "BusBandwidthLow",
    }
    assert sim.taints() == expected
    assert sim.reasons() == {node: [reason] for node, reason in expected.items()}
    assert [sim.findings()[gpu(n)][0]["rail"] for n in (1, 3, 9)] == [2, 0, 5]
    assert ready["status"] == "True" and "7 of 12" in ready["message"]
    for area in ("LinksHealthy", "GPUDirectRDMAActive", "BusBandwidthSufficient"):
        assert sim.condition(area)["status"] == "False"
    node = sim.node(gpu(5))
    conditions = {condition["type"]: condition["status"] for condition in node["status"]["conditions"]}
    assert (conditions["TrainingReady"], conditions["Ready"]) == ("False", "True")
    assert node["metadata"]["annotations"]["trainready.io/held-by"] == "check"
    assert "GDROff" in sim.kubectl("describe", "node", gpu(5)).stdout.partition("Events:")[2]

    sim.change_fleet(faults=faults[:1])
    sim.run_again()
    assert sim.taints() == {gpu(1): "LinkSpeedLow"}

    sim.delete()
    assert sim.api.items(REPORTS) == []
    sim.wait("the pods to go", lambda: not sim.leftovers())
    for node in sim.api.items(NODES):
        before = untouched[node["metadata"]["name"]]
        assert node["spec"] == before["spec"]
        assert all(
            node["metadata"].get(key) == before["metadata"].get(key) for key in ("labels", "annotations")
        )
        assert "TrainingReady" not in json.dumps(node["status"])


def test_tests_run_pinned_at_low_priority_and_owned_by_the_check(sim):
    sim.set_fleet(nodes=2)
    pods, jobs = sim.api.record(TEST_PODS), sim.api.record(MPI_JOBS)

    sim.run()

    made = [pod for kind, pod in pods.events() if kind == "ADDED"]
    assert len(made) == 2 * 3 + 2 + 1
    for pod in made:
        assert pod["spec"]["priority"] < -10 and pod["spec"]["preemptionPolicy"] == "Never"
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert pod["metadata"]["labels"]["trainready.io/check"] == "check"
        assert "nodeAffinity" in pod["spec"]["affinity"]
    (job,) = [job for kind, job in jobs.events() if kind == "ADDED"]
    assert job["metadata"]["ownerReferences"][0]["uid"] == sim.api.get(f"{CHECKS}/check")["metadata"]["uid"]
    worker = job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]
    assert worker["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/ib": 8}
    assert worker["securityContext"]["capabilities"]["add"] == ["AUDIT_WRITE", "IPC_LOCK", "SYS_CHROOT"]


def test_the_budget_limits_taints_and_closes_the_gate(sim):
    sim.set_fleet(nodes=6, faults=[fault("link-down", n, rail=n) for n in (1, 2)])

    ready = sim.run(minHealthy=1, remediation={"maxTainted": 1})

    assert len(sim.taints()) == 1
    assert (ready["status"], ready["reason"]) == ("False", "TaintBudgetExceeded")
    assert sim.condition("Stalled")["status"] == "True"

    sim.edit(remediation={"maxTainted": 2})
    assert len(sim.taints()) == 2 and sim.condition()["status"] == "True"


@pytest.mark.exhaustive
def test_a_fault_on_every_node_taints_none(sim):
    sim.set_fleet(nodes=4, faults=[fault("gdr-off", "*")])

    ready = sim.run(remediation={"maxTainted": "100%"})

    assert (ready["status"], ready["reason"]) == ("False", "SharedFault")
    assert {finding["reason"] for finding in sim.status()["findings"]} == {"SharedFault", "GDROff"}
    assert sim.taints() == {} and set(sim.verdicts().values()) == {"Impaired"}


def test_deleting_a_check_during_a_run_leaves_nothing(sim):
    sim.set_fleet(nodes=2, podSeconds=1)
    sim.create()
    sim.wait("an MPIJob", lambda: sim.api.items(MPI_JOBS))

    sim.delete()

    sim.wait("the pods to go", lambda: not sim.leftovers())
    assert sim.api.items(REPORTS) == []


@pytest.mark.exhaustive
def test_no_job_times_out_behind_an_mpi_operator_at_five_requests_a_second(own_sim):
    """Creating every job at once would keep the last ones waiting for longer than the timeout."""
    own_sim.start(nodes=96, mpiOperatorQps=5)
    own_sim.use_operator()
    own_sim.create(nccl={"groupSize": 2, "timeout": "90s"})

    status = own_sim.wait(
        "the run", lambda: (s := own_sim.status()).get("lastRun") and s, seconds=900, poll=1
    )

    assert (status["nodes"]["healthy"], status["lastRun"]["rounds"], status["findings"]) == (96, 1, [])
