"""Tests yield to jobs that wait in other schedulers. The tests here write what those would."""

import pytest

from e2e import waiting as w
from e2e.api import MPI_JOBS, TEST_PODS
from e2e.jobs import CRDS, schemaless_crd
from e2e.sim_cluster import SimCluster, gpu
from e2e.tools import shipped

pytestmark = [pytest.mark.exhaustive, pytest.mark.xdist_group("yielding")]

HOSTNAME = "kubernetes.io/hostname"


@pytest.fixture(scope="module")
def _sim(tmp_path_factory):
    """The operator starts before any of the CRDs exist."""
    sim = SimCluster(tmp_path_factory.mktemp("yielding"))
    try:
        sim.start()
        sim.use_operator()
        sim.wait("the operator to lead", lambda: "Leading" in sim.log("operator"))
        yield sim
    finally:
        sim.close()


@pytest.fixture
def sim(_sim):
    yield _sim
    _sim.reset()
    # The API server refuses a watch for a moment after its CRD is created.
    log = _sim.log("operator").replace("broke: storage is (re)initializing", "")
    assert "Traceback" not in log and "broke" not in log


def put(sim, body, crd=None):
    """Create an object, and its CRD if that is missing. Returns its path."""
    about, version, plural = body["metadata"], body["apiVersion"], f"{body['kind'].lower()}s"
    root, space = "/api/v1" if version == "v1" else f"/apis/{version}", about.get("namespace")
    if sim.api.get(f"{root}/{plural}") is None:
        sim.api.create(
            CRDS, crd or schemaless_crd(version, body["kind"], "Namespaced" if space else "Cluster")
        )
        sim.wait(f"the API of {plural}", lambda: sim.api.get(f"{root}/{plural}"))
    collection = f"{root}/namespaces/{space}/{plural}" if space else f"{root}/{plural}"
    metadata = {key: value for key, value in about.items() if key not in ("uid", "creationTimestamp")}
    sim.api.create(collection, body | {"metadata": metadata})
    if version == "v1" or crd:
        sim.api.patch(f"{collection}/{about['name']}/status", {"status": body["status"]})
    return f"{collection}/{about['name']}"


def held(sim):
    """The nodes on which a test's pod holds GPUs."""
    pods = [pod["spec"] for pod in sim.api.items(TEST_PODS)]
    limits = [(pod.get("nodeName"), pod["containers"][0]["resources"].get("limits", {})) for pod in pods]
    return {node for node, asked in limits if "nvidia.com/gpu" in asked}


def all_under_test(sim, prefix, nodes):
    """Start tests on new nodes, and give their names. The image never pulls, so no test ends by itself."""
    sim.set_fleet(nodes=nodes, prefix=prefix, missingImages=["slow"])
    sim.create(nccl={"groupSize": 2, "image": "slow"}, minHealthy=1)
    names = [gpu(number).replace("gpu", prefix) for number in range(nodes)]
    sim.wait("the tests", lambda: len(sim.api.items(MPI_JOBS)) * 2 == nodes and held(sim) == set(names))
    return names


def on(node):
    return {"nodeSelector": {HOSTNAME: node}}


def yields(sim, node):
    sim.wait(f"{node} to be left free", lambda: node not in held(sim))


def test_a_workload_without_room_gets_its_node_and_one_without_quota_does_not(sim, shared):
    nodes = all_under_test(sim, "kueue", 4)
    (crd,) = shipped(shared / "upstream/kueue.x-k8s.io_workloads.yaml")
    for body in w.kueue_setup():
        put(sim, body)
    before = {job["metadata"]["uid"] for job in sim.api.items(MPI_JOBS)}

    put(sim, w.workload(w.KUEUE_NO_QUOTA, 4, name="no-quota"), crd)
    put(sim, w.workload(count=5, name="too-large"), crd)
    path = put(sim, w.workload(pod=w.pod_spec(**on(nodes[0]))), crd)

    yields(sim, nodes[0])
    assert len(before & {job["metadata"]["uid"] for job in sim.api.items(MPI_JOBS)}) == 1
    sim.change_fleet(missingImages=[])
    assert sim.answer()["status"] == "True" and sim.findings() == {} and not sim.taints()
    assert list(sim.verdicts().values()) == ["Untested", "Healthy", "Healthy", "Healthy"]
    assert "Workload default/train" in sim.reports()[nodes[0]]["progress"]["skipped"]

    sim.api.delete(path)
    sim.wait("the overdue test", lambda: sim.status()["nodes"]["healthy"] == 4)


def test_volcano_and_kai_get_their_nodes(sim):
    nodes = all_under_test(sim, "gang", 2)
    put(sim, w.volcano_queue())
    put(
        sim,
        w.volcano_job()
        | {
            "metadata": {"name": "odd", "namespace": "default"},
            "spec": {"tasks": [{"template": {"spec": {"containers": 7}}}]},
        },
    )
    put(sim, w.volcano_job(**on(nodes[0])))
    put(sim, w.volcano_group("Pending", owner="Job"))
    yields(sim, nodes[0])

    sim.wait("the other node's own test", lambda: held(sim) == {nodes[1]} and sim.api.items(MPI_JOBS))
    put(sim, w.kai_group())
    put(sim, w.gang_pod("kai-scheduler", w.KAI_NO_ROOM, **on(nodes[1])))
    yields(sim, nodes[1])

    sim.wait("the run to end", lambda: "run" not in sim.status())
    assert sim.findings() == {} and set(sim.verdicts().values()) == {"Untested"} and not held(sim)


def test_a_node_is_tested_once_another_tools_health_check_has_ended(sim):
    sim.set_fleet(nodes=3)
    name = "cw-hpc-verification"
    sim.api.create("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": name}, "value": -1})
    pods, spec = "/api/v1/namespaces/default/pods", w.pod_spec(priorityClassName=name, **on(gpu(1)))
    sim.api.create(pods, {"metadata": {"name": "burn-in"}, "spec": spec})
    sim.wait("the burn-in", lambda: sim.api.get(f"{pods}/burn-in")["status"]["phase"] == "Running")

    sim.run(minHealthy=2)

    assert list(sim.verdicts().values()) == ["Healthy", "Unknown", "Healthy"]
    assert "default/burn-in" in sim.findings()[gpu(1)][0]["message"]
    assert "deletionTimestamp" not in sim.api.get(f"{pods}/burn-in")["metadata"]
    sim.api.delete(f"{pods}/burn-in")
    sim.wait("the overdue test", lambda: sim.status()["nodes"]["healthy"] == 3)
