"""How a task is getting on, from the few fields that are kept of its pods and its MPIJob."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from trainready.findings import one_line
from trainready.rig.job import ROLE_LABEL
from trainready.rig.task import Task

# Each of these can clear by itself: a pod of the last round is still leaving, or a registry is slow.
STUCK_SECONDS = 60
UNATTENDED_SECONDS = 120
# Every taint waits for the last host probe, and its image is small.
HOST_PROBE_START_SECONDS = 180
_STUCK_REASONS = ("ErrImage", "ImagePull", "InvalidImageName", "CreateContainer", "RegistryUnavailable")


@dataclass(frozen=True, slots=True)
class PodState:
    name: str
    role: str
    """probe, launcher or worker."""
    node: str | None
    phase: str
    started: datetime | None = None
    obstacle: str | None = None
    """Why it cannot start."""
    obstacle_since: datetime | None = None
    refusal: str | None = None
    """`reason: message`, if the kubelet refused or ended it."""
    disrupted: bool = False
    """Preempted, evicted or deleted."""

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


@dataclass(frozen=True, slots=True)
class JobState:
    attended: bool = False
    """Whether an MPIJob controller has written its status."""
    suspended: bool = False
    resumed: datetime | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Live:
    """A task that has been created."""

    task: Task
    created: datetime
    pods: Mapping[str, PodState] = field(default_factory=dict)
    job: JobState | None = None
    gone: bool = False
    """Someone else deleted it."""
    disturbed: bool = False
    """A worker was taken away while the launcher ran."""
    refused: str | None = None
    """The API server would not create it."""
    reading: bool = False
    """Its log has been asked for."""
    log: str | None = None
    log_error: str | None = None

    @property
    def speaker(self) -> PodState | None:
        """The pod whose log has the result."""
        return next((pod for pod in self.pods.values() if pod.role != "worker"), None)


@dataclass(frozen=True)
class Ending:
    """How a task ended. With `problem` set, whatever the log holds may be incomplete."""

    read_log: bool = False
    problem: str | None = None
    culprits: tuple[str, ...] = ()
    """The nodes on which the obstacle lies. Trying them again at once would not help."""
    disrupted: bool = False
    rejection: str | None = None


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def pod_state(body: Mapping[str, Any]) -> PodState:
    metadata, status = body["metadata"], body.get("status") or {}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    scheduled = conditions.get("PodScheduled", {})
    container = (status.get("containerStatuses") or [{}])[0].get("state") or {}
    waiting = container.get("waiting") or {}
    obstacle = None
    if scheduled.get("status") == "False":
        obstacle = f"cannot be scheduled: {scheduled.get('message', scheduled.get('reason'))}"
    elif waiting.get("reason", "").startswith(_STUCK_REASONS):
        obstacle = f"cannot start: {waiting['reason']}: {waiting.get('message', '')}"
    refused = status.get("phase") == "Failed" and status.get("reason")
    return PodState(
        name=metadata["name"],
        role=metadata["labels"].get(ROLE_LABEL, "probe"),
        node=body["spec"].get("nodeName"),
        phase=status.get("phase", "Pending"),
        started=_time((container.get("running") or container.get("terminated") or {}).get("startedAt")),
        obstacle=obstacle and one_line(obstacle, 350),
        obstacle_since=_time(scheduled.get("lastTransitionTime") or metadata.get("creationTimestamp")),
        refusal=one_line(f"{status['reason']}: {status.get('message', '')}", 350) if refused else None,
        disrupted="deletionTimestamp" in metadata
        or conditions.get("DisruptionTarget", {}).get("status") == "True",
    )


def job_state(body: Mapping[str, Any]) -> JobState:
    status = body.get("status") or {}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    failed, suspended = conditions.get("Failed", {}), conditions.get("Suspended", {})
    return JobState(
        attended=bool(conditions),
        suspended=bool(body["spec"].get("runPolicy", {}).get("suspend")),
        resumed=_time(suspended.get("lastTransitionTime")) if suspended.get("status") == "False" else None,
        failure=one_line(failed.get("message", "it failed"), 300) if failed.get("status") == "True" else None,
    )


def ending(live: Live, timeout: timedelta, now: datetime) -> Ending | datetime:
    """How the task ended, or the time at which to look again if nothing happens before."""
    speaker = live.speaker
    what = f"{'MPIJob' if live.task.is_job else 'pod'} {live.task.name}"
    if live.refused:
        return Ending(problem=f"{what} was refused: {live.refused}", culprits=live.task.nodes)
    if live.log_error:
        return Ending(problem=f"the log of {what} cannot be read: {live.log_error}")
    if live.log is not None and speaker and speaker.ended:
        return Ending(read_log=True)
    if live.gone:
        return Ending(problem=f"{what} was preempted or deleted", disrupted=True)
    if speaker and speaker.ended and not speaker.refusal:
        return Ending(read_log=True)
    for pod in live.pods.values():
        # The MPIJob controller deletes workers once the launcher has ended, which we may hear of later.
        if pod.disrupted and not (speaker and pod.role == "worker"):
            return Ending(problem=f"pod {pod.name} was preempted or deleted", disrupted=True)
        if not pod.disrupted and (pod.refusal or (pod.role == "worker" and pod.ended)):
            problem = f"pod {pod.name} {f'was refused: {pod.refusal}' if pod.refusal else 'ended early'}"
            return Ending(problem=problem, culprits=(pod.node,) if pod.node else (), rejection=pod.refusal)
    if live.job and live.job.failure and not speaker:
        return Ending(problem=f"{what} failed: {live.job.failure}")

    deadline, overdue = min(_deadlines(live, what, timeout), key=lambda entry: entry[0])
    return overdue if now >= deadline else deadline


def _deadlines(live: Live, what: str, timeout: timedelta) -> list[tuple[datetime, Ending]]:
    speaker, job = live.speaker, live.job
    if speaker and speaker.phase == "Running":
        late = Ending(read_log=live.task.is_job, problem=f"{what} did not finish in spec.nccl.timeout")
        return [((speaker.started or live.created) + timeout, late)]
    if job and job.suspended:
        problem = f"{what} is suspended: its Kueue queue has not admitted it"
        return [(live.created + timeout, Ending(problem=problem, culprits=live.task.nodes))]

    start = job.resumed if job and job.resumed else live.created
    running = {pod.node for pod in live.pods.values() if pod.phase == "Running"}
    missing = tuple(node for node in live.task.nodes if node not in running)
    if not live.task.holds_gpus:
        timeout = min(timeout, timedelta(seconds=HOST_PROBE_START_SECONDS))
    slow = Ending(problem=f"{what} was still Pending after {timeout.total_seconds():.0f} s", culprits=missing)
    deadlines = [(start + timeout, slow)]
    if job and not job.attended:
        problem = f"{what} got no status: is the mpi-operator running? Its Events may say more"
        patience = min(timeout, timedelta(seconds=UNATTENDED_SECONDS))
        deadlines.insert(0, (start + patience, Ending(problem=problem, culprits=live.task.nodes)))
    placed = {pod.node for pod in live.pods.values() if pod.role == "worker"}
    for pod in live.pods.values():
        if pod.obstacle:
            culprits = (pod.node,) if pod.node else tuple(n for n in live.task.nodes if n not in placed)
            stuck = Ending(problem=f"pod {pod.name} is Pending and {pod.obstacle}", culprits=culprits)
            since = (pod.obstacle_since or start) + timedelta(seconds=STUCK_SECONDS)
            deadlines.insert(0, (min(since, start + timeout), stuck))
    return deadlines
