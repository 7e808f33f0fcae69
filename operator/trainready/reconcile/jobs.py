"""Other people's GPU jobs: where they run, and which have failed.

A job has failed when one of its containers exits with an error by itself. When one rank goes, the others
crash too, as soon as they notice. So a crash does not count if the job lost a pod while that container ran:
by a deletion, an eviction, a preemption, a lack of memory or an earlier crash.

All of this follows from the pods that exist, so a restart forgets only what deleted pods had shown.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trainready.api.report import Suspicion, SuspicionCause
from trainready.facts.workload.members import Exit, Member, Placement, placement_of

# PyTorch waits 10 minutes for a rank by default with NCCL, and 30 with Gloo.
NOTICED_WITHIN = timedelta(minutes=35)
FAILURE_KEPT = timedelta(hours=1)
"""How long a failure is offered to the checks, each of which stores it in its reports."""
_CLOCK_SKEW = timedelta(seconds=5)


@dataclass(frozen=True)
class Jobs:
    """The multi-node jobs at one moment. Its mappings are replaced when they change, and never edited."""

    running: Mapping[str, Placement] = field(default_factory=dict)
    failures: Mapping[str, Suspicion] = field(default_factory=dict)
    """The last failure of a job on each node."""

    def failed_since(self, before: "Jobs") -> set[str]:
        """The nodes that have a failure which `before` lacked."""
        if self.failures is before.failures:
            return set()
        return {name for name, sign in self.failures.items() if sign is not before.failures.get(name)}


def _explains(loss: datetime, crash: Exit, slack: timedelta = timedelta(0)) -> bool:
    return max(crash.started, crash.time - NOTICED_WITHIN) <= loss < crash.time + slack


@dataclass(slots=True)
class _Job:
    members: dict[str, Member] = field(default_factory=dict)
    left: dict[str, tuple[datetime, datetime]] = field(default_factory=dict)
    """Each node that one of its GPU pods has lately left, with the pod's creation time and end."""
    losses: tuple[datetime, ...] = ()
    """When it lost a pod, for another cause than a crash."""
    failed: datetime | None = None

    def lose(self, time: datetime) -> None:
        if time not in self.losses:
            self.losses = (*(old for old in self.losses if time - old < NOTICED_WITHIN + FAILURE_KEPT), time)

    def nodes_during(self, crash: Exit) -> set[str]:
        here = ((one.node, (one.created, one.ended)) for one in self.members.values() if one.has_gpus)
        since = max(crash.started, crash.time - NOTICED_WITHIN)
        return {
            node
            for node, (created, ended) in (*here, *self.left.items())
            if created <= crash.time and (ended is None or ended >= since)
        }


class JobLedger:
    """Follows the pods of jobs. Crashes are judged in `jobs`, since a list brings pods in no useful order."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._crashes: dict[str, list[tuple[Exit, Member]]] = {}
        self._changed: set[str] = set()
        self._failures: dict[str, Suspicion] = {}
        self._view = Jobs()

    def observe(self, old: Member | None, new: Member | None, now: datetime) -> bool:
        """Takes in a change of one pod. True if it shows a crash that may be its job's failure."""
        if old and (new is None or (old.job, old.created) != (new.job, new.created)):
            self._remove(old, now)
            old = None
        if new is None:
            return False
        job = self._jobs.setdefault(new.job, _Job())
        job.members[new.pod] = new
        self._changed.add(new.job)
        if old and old.taken:
            return False
        if new.taken and not (new.ended and new.ended < new.taken) and not (old and old.ended):
            job.lose(new.taken)
        crash = new.exit
        if crash is None or (old and old.exit == crash) or now - crash.time > FAILURE_KEPT:
            return False
        if crash.out_of_memory:
            job.lose(crash.time)
            return False
        if new.taken and new.taken <= crash.time:
            return False
        # Times are whole seconds from several clocks. Of two that are close, the one seen first came first.
        if any(_explains(loss, crash, _CLOCK_SKEW) for loss in job.losses if loss != new.taken):
            return False
        self._crashes.setdefault(new.job, []).append((crash, new))
        return True

    def _remove(self, member: Member, now: datetime) -> None:
        job = self._jobs[member.job]
        self._judge(member.job)
        del job.members[member.pod]
        self._changed.add(member.job)
        if not job.members:
            del self._jobs[member.job]
            if member.job not in self._view.running:
                self._changed.remove(member.job)
        elif member.has_gpus:
            job.left.pop(member.node, None)
            job.left[member.node] = member.created, member.ended or now
            while job.left and now - job.left[oldest := next(iter(job.left))][1] > NOTICED_WITHIN:
                del job.left[oldest]

    def _judge(self, name: str) -> None:
        job = self._jobs[name]
        for crash, member in sorted(self._crashes.pop(name, ()), key=lambda entry: entry[0]):
            follows = job.failed and _explains(job.failed, crash, _CLOCK_SKEW)
            if follows or any(_explains(loss, crash) for loss in job.losses):
                continue
            job.failed = crash.time
            if len(nodes := job.nodes_during(crash)) > 1:
                pod = member.pod.partition("/")[2]
                message = f"Job {name} failed: pod {pod} on {member.node} exited with code {crash.code}"
                sign = Suspicion(cause=SuspicionCause.JOB_FAILED, since=crash.time, job=name, message=message)
                newer = (n for n in nodes if n not in self._failures or self._failures[n].since < sign.since)
                self._failures = self._failures | dict.fromkeys(newer, sign)

    def _placements(self) -> Iterator[tuple[str, Placement]]:
        yield from ((name, one) for name, one in self._view.running.items() if name not in self._changed)
        for name in self._changed & self._jobs.keys():
            if placement := placement_of(self._jobs[name].members.values()):
                yield name, placement

    def jobs(self, now: datetime) -> Jobs:
        if self._changed or self._failures is not self._view.failures:
            for name in list(self._crashes):
                self._judge(name)
            if any(now - sign.since > FAILURE_KEPT for sign in self._failures.values()):
                self._failures = {n: s for n, s in self._failures.items() if now - s.since <= FAILURE_KEPT}
            self._view = Jobs(dict(self._placements()), self._failures)
            self._changed.clear()
        return self._view
