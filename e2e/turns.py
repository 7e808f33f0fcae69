"""Jobs of whole-node pods that kube-scheduler places, and the pods of the turns between them."""

from contextlib import suppress

from e2e.api import OUR_PODS, Refused
from e2e.waiting import pod_spec

PODS = "/api/v1/namespaces/default/pods"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
JOB = "batch.kubernetes.io/job-name"


def start(sim, job, nodes, priority=None):
    """`nodes` is a count, or names to which the pods are pinned."""
    spec = {"restartPolicy": "Never"}
    if priority is not None:
        spec["priorityClassName"] = f"jobs-{priority}"
        with suppress(Refused):
            sim.api.create(CLASSES, {"metadata": {"name": f"jobs-{priority}"}, "value": priority})
    pins = [{}] * nodes if isinstance(nodes, int) else [{"kubernetes.io/hostname": name} for name in nodes]
    for rank, pin in enumerate(pins):
        pod = {
            "metadata": {"name": f"{job}-{rank}", "labels": {JOB: job}},
            "spec": pod_spec(nodeSelector=pin, **spec),
        }
        sim.wait("the pod to be admitted", lambda pod=pod: _admitted(sim, pod))


def _admitted(sim, pod):
    try:
        return sim.api.create(PODS, pod)
    except Refused as refusal:
        if "no PriorityClass" not in refusal.message:
            raise
    return None


def end(sim, job):
    sim.api.delete(f"{PODS}?labelSelector={JOB}={job}")


def pods_of(sim, job):
    return sim.api.items(f"{PODS}?labelSelector={JOB}={job}")


def node_of(sim, job):
    """The nodes that the job's pods have been given."""
    return {pod["spec"].get("nodeName") for pod in pods_of(sim, job)} - {None}


def runs(sim, job, nodes):
    """Whether all of the job's pods run. A kubelet refuses one whose GPUs are taken."""
    phases = [pod["status"]["phase"] for pod in pods_of(sim, job)]
    assert "Failed" not in phases, f"a pod of {job} was refused"
    return phases.count("Running") == nodes


def turn_pods(sim, role):
    return sim.api.items(f"{OUR_PODS}?labelSelector=trainready.io/turn={role}")


def wait_until_reserved(sim, count):
    def reserved():
        nodes = [pod["status"].get("nominatedNodeName") for pod in turn_pods(sim, "reservation")]
        return len(nodes) == count and all(nodes) and "run" not in sim.status() and set(nodes)

    return sim.wait(f"{count} reservations", reserved)
