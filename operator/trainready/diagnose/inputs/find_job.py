"""Finding a job and its pods by name."""

from dataclasses import dataclass

from trainready.diagnose.formats.format import Unreadable
from trainready.facts.workload.members import gpu_nodes, job_of
from trainready.kube import Client, Json, Kind, kinds
from trainready.kube.client import ignoring
from trainready.rules.common import listed

TRAINER = ("trainer.kubeflow.org", "v1alpha1")
_JOB_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"
_KUBEFLOW_LABEL = "training.kubeflow.org/job-name"
# A TrainJob makes a JobSet of its own name, so the outer kinds come first.
_KINDS = (
    (Kind(*TRAINER, "trainjobs"), _JOB_SET_LABEL),
    (kinds.PYTORCH_JOBS, _KUBEFLOW_LABEL),
    (kinds.MPI_JOBS, _KUBEFLOW_LABEL),
    (Kind("ray.io", "v1", "rayjobs"), "ray.io/cluster"),
    (Kind("ray.io", "v1", "rayclusters"), "ray.io/cluster"),
    (kinds.VOLCANO_JOBS, "volcano.sh/job-name"),
    (Kind("jobset.x-k8s.io", "v1alpha2", "jobsets"), _JOB_SET_LABEL),
    (kinds.JOBS, "job-name"),
)


@dataclass(frozen=True)
class FoundJob:
    namespace: str
    name: str
    body: Json | None
    """The job's object. For a group of pods that has none, it is one of its GPU pods, if any is left."""
    pods: list[Json]
    suspects: tuple[str, ...] = ()
    """If its pods are gone, the nodes that are still under suspicion because of it."""


async def allowed(client: Client, kind: Kind, name: str, namespace: str | None) -> Json | None:
    """The object, or None if the user may not read it, as with kinds that they never use."""
    with ignoring(403):
        return await client.get(kind, name, namespace)
    return None


def _in_order(pods: list[Json]) -> list[Json]:
    return sorted(pods, key=lambda pod: (len(pod["metadata"]["name"]), pod["metadata"]["name"]))


async def _suspects(client: Client, job: str) -> tuple[str, ...]:
    nodes = set()
    with ignoring(403, 404):
        async for report in client.items(kinds.REPORTS):
            if ((report.get("status") or {}).get("suspicion") or {}).get("job") == job:
                nodes.add(report["spec"]["nodeName"])
    return tuple(sorted(nodes))


async def find_job(client: Client, namespace: str, name: str) -> FoundJob:
    """The job of that name, or else the pods that carry it as their job's, the pod, or the reports on it."""
    for kind, label in _KINDS:
        if body := await allowed(client, kind, name, namespace):
            selector = f"{label}={(body.get('status') or {}).get('rayClusterName') or name}"
            pods = [pod async for pod in client.items(kinds.PODS, namespace, labelSelector=selector)]
            suspects = () if pods else await _suspects(client, f"{namespace}/{name}")
            return FoundJob(namespace, name, body, _in_order(pods), suspects)
    pods, others = [], set()
    with ignoring(403):
        async for pod in client.items(kinds.PODS, namespace):
            if job_of(pod) == f"{namespace}/{name}":
                pods.append({"apiVersion": "v1", "kind": "Pod"} | pod)
            elif gpu_nodes([pod]):
                others.add(job_of(pod).partition("/")[2])
    if not pods and (body := await client.get(kinds.PODS, name, namespace)):
        pods = [body]
    if pods := _in_order(pods):
        return FoundJob(namespace, name, next((pod for pod in pods if gpu_nodes([pod])), pods[0]), pods)
    if suspects := await _suspects(client, f"{namespace}/{name}"):
        return FoundJob(namespace, name, None, [], suspects)
    known = f"; its GPU jobs are {listed(sorted(others), 5)}" if others else ""
    raise Unreadable(f"namespace {namespace} has no job or pod named {name} that you may read{known}")
