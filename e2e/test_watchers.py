"""The watchers' DaemonSet, their signal and their logs, on a real API server."""

import pytest

from e2e.api import NODES, WATCHER_PODS
from e2e.sim_cluster import fault, gpu

NAMESPACE = "namespaces/trainready-system"
DAEMON_SET = f"/apis/apps/v1/{NAMESPACE}/daemonsets/watcher-check"


def watched(sim):
    def is_ready(pod):
        return any(
            c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", ())
        )

    return sorted(pod["spec"]["nodeName"] for pod in sim.api.items(WATCHER_PODS) if is_ready(pod))


def busy_fleet(sim, nodes, **fleet):
    names = [gpu(number) for number in range(nodes)]
    sim.set_fleet(nodes=nodes, busy=names, **fleet)
    sim.create(remediation={"maxTainted": "100%"})
    sim.wait("the first probes", lambda: sim.verdicts() == dict.fromkeys(names, "Untested"))
    sim.wait("the watchers", lambda: watched(sim) == names)


def test_an_xid_on_a_busy_node_is_tainted_with_no_run_requested(sim):
    busy_fleet(sim, 3)
    sim.change_fleet(faults=[fault("xid", 1, code=79)])
    assert sim.wait("the taint", sim.taints) == {gpu(1): "GPUHardwareError"}
    assert "XID 79" in sim.findings()[gpu(1)][0]["message"]


@pytest.mark.exhaustive
def test_a_dead_leaf_blames_no_node(sim):
    busy_fleet(sim, 24, nodesPerBlock=8)
    nodes = sim.api.record(NODES)
    sim.change_fleet(faults=[{"kind": "rail-down", "block": "block-1", "rail": 4}])
    impaired = {gpu(number): "RailDown" for number in range(8, 16)}
    sim.wait("the block's taints", lambda: sim.taints("trainready.io/impaired") == impaired)
    keys = {taint["key"] for _, node in nodes.events() for taint in node["spec"].get("taints", ())}
    assert keys == {"trainready.io/impaired"}


@pytest.mark.exhaustive
def test_a_fault_while_the_operator_is_down_is_found_when_it_returns(sim):
    busy_fleet(sim, 3)
    sim.stop_operator()
    sim.change_fleet(faults=[fault("link-down", 2, rail=1)])
    sim.wait("the signal", lambda: gpu(2) not in watched(sim))
    sim.wait("the signal's end", lambda: gpu(2) in watched(sim))
    sim.use_operator()
    assert sim.wait("the taint", sim.taints) == {gpu(2): "LinkDown"}


@pytest.mark.exhaustive
def test_the_daemon_set_follows_the_check_and_holds_up_no_drain(sim):
    busy_fleet(sim, 3)
    pod = sim.api.get(DAEMON_SET)["spec"]["template"]["spec"]
    assert pod["automountServiceAccountToken"] is False
    assert "runtimeClassName" not in pod
    for_the_job = ("--force", "--delete-emptydir-data")
    drained = sim.kubectl("drain", gpu(0), "--ignore-daemonsets", *for_the_job, "--timeout=60s")
    assert drained.returncode == 0, drained.stderr

    sim.api.patch(f"{NODES}/{gpu(2)}", {"metadata": {"labels": {"pool": "spare"}}})
    sim.edit(nodeSelector={"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]})
    sim.wait("the watcher to leave", lambda: watched(sim) == [gpu(0), gpu(1)])
    uid = sim.api.get(DAEMON_SET)["metadata"]["uid"]
    sim.api.delete(DAEMON_SET)
    sim.wait("a new DaemonSet", lambda: (new := sim.api.get(DAEMON_SET)) and new["metadata"]["uid"] != uid)
    sim.edit(hostProbe={"watch": False})
    sim.wait("the watchers to go", lambda: not sim.api.get(DAEMON_SET) and not watched(sim))
