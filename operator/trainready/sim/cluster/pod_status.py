"""The status that a kubelet writes for a pod."""

from trainready.kube import Json
from trainready.sim.cluster.calls import timestamp
from trainready.sim.hardware.admission import Rejected
from trainready.sim.hardware.container import Container


def rejected(rejection: Rejected) -> Json:
    message = f"Pod was rejected: {rejection}"
    return {"phase": "Failed", "reason": rejection.reason, "message": message, "startTime": timestamp()}


def never_started(container: Container) -> Json:
    """The status of a pod whose container could not start. containerd dates that start to 1970."""
    cause = {"reason": "StartError", "message": container.start_error}
    return terminated(container.pod, timestamp(0), 128, container, cause)


def terminated(
    pod: Json, started: str | None, code: int, container: Container | None, cause: Json | None = None
) -> Json:
    state = {"exitCode": code, "startedAt": started, "finishedAt": timestamp()}
    state |= cause or {"reason": "Error" if code else "Completed"}
    return pod_status(pod, "Failed" if code else "Succeeded", {"terminated": state}, container)


def pod_status(
    pod: Json, phase: str, state: Json, container: Container | None, *, ready: bool = True
) -> Json:
    now, ready = timestamp(), ready and phase == "Running"
    conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    containers = pod["spec"]["containers"]
    each = {"imageID": "", "ready": ready, "restartCount": 0, "state": state}
    status = {
        "phase": phase,
        "startTime": pod["status"].get("startTime") or now,
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": now}
            for kind, holds in conditions.items()
        ],
        "containerStatuses": [{"name": c["name"], "image": c["image"]} | each for c in containers],
    }
    if container:
        status |= {"hostIP": container.host.address(), "podIP": container.address}
    return status
