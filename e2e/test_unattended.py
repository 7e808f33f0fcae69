"""The operator left alone, and then removed. tests/reconcile plays the same rules over simulated days."""

import json

import pytest

from e2e.api import CHECKS, NODES, TEST_PODS
from e2e.sim_cluster import fault, gpu

BROKEN = [fault("link-down", 1, rail=0)]


@pytest.mark.exhaustive
def test_results_expire_while_nothing_happens(sim):
    sim.set_fleet(nodes=1)
    assert sim.run(schedule="@yearly")["status"] == "True"

    sim.edit(maxAge="4s")

    sim.wait("the expiry", lambda: sim.condition()["reason"] == "ResultsExpired")
    assert "passed.trainready.io/check" not in sim.node(gpu(0))["metadata"]["labels"]


def test_new_nodes_stay_unverified_until_they_pass(sim):
    sim.set_fleet(nodes=1)
    sim.run(minHealthy=1)
    seen = sim.api.record(NODES)

    sim.change_fleet(nodes=3, joinTaints=[{"key": "trainready.io/unverified"}], faults=BROKEN)

    sim.wait("the new nodes' tests", lambda: sim.status()["nodes"]["healthy"] == 2)
    assert list(sim.taints()) == [gpu(1)] and not sim.taints("trainready.io/unverified")
    failed = [node for _, node in seen.events() if node["metadata"]["name"] == gpu(1)]
    ours = [[t for t in node["spec"].get("taints", ()) if "trainready" in t["key"]] for node in failed]
    assert {len(taints) for taints in ours} == {1}


@pytest.mark.exhaustive
def test_two_checks_share_a_taint_and_never_test_one_node_at_once(sim):
    sim.set_fleet(nodes=3, faults=BROKEN, podSeconds=0.3)
    seen = sim.api.record(TEST_PODS)
    for name in "ab":
        sim.create(name)
    assert sim.answer("a")["status"] == sim.answer("b")["status"] == "True"

    for _, pod in seen.events():
        assert all(
            condition.get("reason") != "Unschedulable" for condition in pod["status"].get("conditions", ())
        )
    assert sim.node(gpu(1))["metadata"]["annotations"]["trainready.io/held-by"] == "a,b"
    sim.delete("a")
    assert list(sim.taints()) == [gpu(1)]
    sim.delete("b")
    assert sim.taints() == {}


def test_release_overrules_the_operator_and_unmark_clears_up_after_it(sim):
    sim.set_fleet(nodes=4, faults=[*BROKEN, fault("link-down", 2, rail=1)])
    sim.run(minHealthy=2, remediation={"maxTainted": 2})

    assert sim.cli("release", gpu(1), "--reason", "needed tonight").returncode == 0

    sim.wait(
        "the override",
        lambda: sim.reports()[gpu(1)].get("overruled") and sim.status()["nodes"]["tainted"] == 1,
    )
    assert list(sim.taints()) == [gpu(2)]
    assert "needed tonight" in sim.node(gpu(1))["metadata"]["annotations"]["trainready.io/released"]
    refused = sim.cli("unmark")
    assert refused.returncode == 2 and "operator is running" in refused.stderr

    sim.stop_operator()
    sim.api.delete(f"{CHECKS}/check")
    assert sim.cli("unmark").returncode == 0

    for node in sim.api.items(NODES):
        del node["metadata"]["managedFields"], node["metadata"]["labels"]["topology.trainready.io/block"]
        assert "trainready" not in json.dumps([node["metadata"], node["spec"]])
        assert "TrainingReady" not in json.dumps(node["status"])
    assert sim.api.items(CHECKS) == []


def test_a_daemon_set_that_our_taint_would_block_is_reported(sim):
    daemon_sets, labels = "/apis/apps/v1/namespaces/default/daemonsets", {"app": "driver"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    sim.api.create(daemon_sets, {"metadata": {"name": "nvidia-driver-daemonset"}, "spec": spec})
    try:
        sim.run(minHealthy=0)
        (finding,) = sim.status()["findings"]
        assert (
            finding["reason"] == "TaintNotTolerated"
            and "default/nvidia-driver-daemonset" in finding["message"]
        )

        pod["spec"]["tolerations"] = [{"operator": "Exists"}]
        sim.api.patch(f"{daemon_sets}/nvidia-driver-daemonset", {"spec": spec})
        sim.run_again()
        assert sim.status()["findings"] == []
    finally:
        sim.api.delete(f"{daemon_sets}/nvidia-driver-daemonset")
