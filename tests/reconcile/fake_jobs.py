"""Other people's jobs in a FakeCluster. Their pods go to the real ledger, as a watch would bring them."""

from itertools import count

from trainready.api.request import chosen_jobs
from trainready.api.units import timestamp
from trainready.facts.workload.members import gpu_nodes, job_of, member_of
from trainready.reconcile.jobs import JobLedger, Jobs


def pod(name, node, labels, now, gpus=8):
    """A running pod of the namespace `team`."""
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}}}
    running = {"name": "main", "state": {"running": {"startedAt": timestamp(now)}}}
    return {
        "metadata": {
            "name": name,
            "namespace": "team",
            "labels": labels,
            "creationTimestamp": timestamp(now),
        },
        "spec": {"nodeName": node, "containers": [container]},
        "status": {"phase": "Running", "containerStatuses": [running]},
    }


def exited(body, now, code=1, reason="Error", *, restarts=False, **status):
    """The pod once its container has ended. If it `restarts`, the next one is already running."""
    (container,) = body["status"]["containerStatuses"]
    times = {"startedAt": container["state"]["running"]["startedAt"], "finishedAt": timestamp(now)}
    end = {"terminated": {"exitCode": code, "reason": reason} | times}
    states = (
        {"state": {"running": {"startedAt": timestamp(now)}}, "lastState": end}
        if restarts
        else {"state": end}
    )
    phase = "Running" if restarts else "Failed" if code else "Succeeded"
    return body | {
        "status": body["status"] | {"phase": phase, "containerStatuses": [container | states]} | status
    }


class FakeJobs:
    def __init__(self, cluster):
        self._cluster, self._numbers, self._seen = cluster, count(), {}
        self.ledger, self.pods = JobLedger(), {}
        self.traffic = {}
        """The simulator's pattern of traffic for each node that runs a job."""

    def put(self, name, body):
        """None deletes the pod."""
        old = self.pods.pop(name, None)
        self.pods |= {name: body} if body else {}
        self.ledger.observe(old and member_of(old), body and member_of(body), self._cluster.now)

    def of(self, job):
        return {name: body for name, body in self.pods.items() if job_of(body) == f"team/{job}"}

    def start(self, job, nodes, traffic="lockstep"):
        for node in nodes:
            name = f"{job}-{next(self._numbers)}"
            self.put(name, pod(name, node, {"job-name": job}, self._cluster.now))
        self.traffic |= dict.fromkeys(nodes, traffic)
        self._cluster.set_busy(*self.traffic)

    def end(self, job, code=0, *, delete=True):
        for name, body in self.of(job).items():
            self.put(name, exited(body, self._cluster.now, code))
            del self.traffic[body["spec"]["nodeName"]]
        for name in self.of(job) if delete else ():
            self.put(name, None)
        self._cluster.set_busy(*self.traffic)

    def restart_operator(self):
        self.ledger = JobLedger()
        for body in self.pods.values():
            self.ledger.observe(None, member_of(body), self._cluster.now)

    def seen_by(self, check):
        """The fields of the check's next State."""
        before = self._seen.get(check.name, Jobs())
        jobs = self._seen[check.name] = self.ledger.jobs(self._cluster.now)
        check.reassigned |= jobs.failed_since(before)
        running = (body for body in self.pods.values() if body["status"]["phase"] == "Running")
        requested = chosen_jobs((check.status.run and check.status.run.request) or "")
        return {
            "jobs": jobs,
            "jobs_on": {body["spec"]["nodeName"]: (job_of(body),) for body in running},
            "requested_jobs": {job: gpu_nodes(self.of(job.partition("/")[2]).values()) for job in requested},
        }
