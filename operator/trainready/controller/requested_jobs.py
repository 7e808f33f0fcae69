"""Looking up the nodes of the jobs that a request names. The watch would not do: it omits finished pods."""

from collections.abc import Mapping

from trainready.api.request import chosen_jobs
from trainready.api.status import CheckStatus
from trainready.facts.workload.members import gpu_nodes, job_of
from trainready.kube import Client
from trainready.kube.kinds import PODS

JobNodes = Mapping[str, frozenset[str]]


async def _nodes_of(client: Client, request: str) -> JobNodes:
    nodes: dict[str, set[str]] = {job: set() for job in chosen_jobs(request)}
    for namespace in {job.partition("/")[0] for job in nodes}:
        async for pod in client.items(PODS, namespace):
            if (job := job_of(pod)) in nodes:
                nodes[job] |= gpu_nodes([pod])
    return {job: frozenset(names) for job, names in nodes.items()}


class RequestedJobs:
    """One check's look-ups. Each is made when its request is first seen, as the pods may soon be deleted."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[str, JobNodes] = {}
        self.nodes: JobNodes = {}
        """The nodes of each job that the run in progress serves."""

    async def refresh(self, request: str | None, status: CheckStatus) -> None:
        served = status.run.request if status.run else None
        self._found = {
            one: self._found[one] if one in self._found else await _nodes_of(self._client, one)
            for one in {request, served}
            if one and one != status.last_handled_request
        }
        self.nodes = self._found.get(served or "", {})
