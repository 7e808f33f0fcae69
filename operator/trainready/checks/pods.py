"""The two probe pods, and what every test pod has in common."""

import re
from collections.abc import Sequence
from copy import deepcopy

from trainready.api import names
from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.api.units import seconds
from trainready.checks.task import Json, OperatorSettings, Task
from trainready.facts.pod.resources import GPU_RESOURCE

HOST_ROOT = "/host"
# If the operator is gone, the kubelet ends a test this long after the operator would have.
BACKSTOP_SECONDS = 300
# Annotations with which a runtime or one of its plugins adds devices to a container.
_DEVICE_REQUEST = re.compile(r"\bcdi\b|^devices\.")


def literal(text: str) -> str:
    """Keep the kubelet from expanding `$(NAME)` in a command, argument or variable."""
    return text.replace("$", "$$")


def on_nodes(nodes: Sequence[str]) -> Json:
    """An affinity for these nodes. It goes by name, one in each term, as a hostname label may differ."""
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [n]}]} for n in nodes]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def common_spec(operator: OperatorSettings, nodes: Sequence[str], tolerations: Sequence[Json]) -> Json:
    """The pod spec of every test: pinned to its nodes, first to be preempted, and without credentials."""
    ours = [{"key": key, "operator": "Exists"} for key in (GPU_RESOURCE, *operator.taints.all)]
    return {
        "affinity": on_nodes(nodes),
        "tolerations": [*tolerations, *ours],
        "priorityClassName": names.PRIORITY_CLASS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
    }


def host_tolerations(spec: CheckSpec) -> Sequence[Json]:
    """Those of the pods that read a node whatever it is doing."""
    chosen = spec.host_probe.tolerations
    return [{"operator": "Exists"}] if chosen is None else chosen


def with_requests(resources: Json) -> Json:
    """The resources with a zero request for unstated CPU and memory, since a ResourceQuota demands one."""
    unstated = {name: "0" for name in ("cpu", "memory") if name not in (resources.get("limits") or {})}
    return resources | {"requests": unstated | (resources.get("requests") or {})}


def like_the_template(operator: OperatorSettings, template: Json, nodes: Sequence[str]) -> Json:
    """A pod spec with the cut-down template's devices and privileges, and IPC_LOCK."""
    pod: Json = deepcopy(template["spec"])
    pod |= common_spec(operator, nodes, pod.get("tolerations", []))
    security = pod["containers"][0].setdefault("securityContext", {})
    capabilities = security["capabilities"] = security.get("capabilities") or {}
    capabilities["add"] = sorted({*(capabilities.get("add") or []), "IPC_LOCK"})
    return pod


def _pod(operator: OperatorSettings, task: Task, spec: CheckSpec, pod: Json, annotations: Json) -> Json:
    metadata = task.metadata(operator.namespace)
    metadata["annotations"] = annotations | metadata["annotations"]
    pod["imagePullSecrets"] = [
        *pod.get("imagePullSecrets", []),
        *({"name": n} for n in operator.pull_secrets),
    ]
    pod["activeDeadlineSeconds"] = int(seconds(spec.nccl.timeout)) + BACKSTOP_SECONDS
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}


def pod_probe(operator: OperatorSettings, task: Task, spec: CheckSpec, template: Json) -> Json:
    pod = like_the_template(operator, template, task.nodes)
    container = pod["containers"][0]
    container |= {"name": "probe", "image": operator.image, "command": ["trainready", "probe", "--pod"]}
    container["resources"] = with_requests(container.get("resources", {}))
    # Our image does not run as root, but training images do unless their template says otherwise.
    if not container["securityContext"].get("runAsNonRoot"):
        container["securityContext"].setdefault("runAsUser", 0)
    return _pod(operator, task, spec, pod, template["metadata"]["annotations"])


def host_probe(operator: OperatorSettings, task: Task, spec: CheckSpec, runtime_class: str | None) -> Json:
    """The host probe's pod. It claims no device, so it fits on a busy node. See docs/security.md."""
    settings = spec.host_probe
    # The second reading of the counters is compared with the first, so it needs no window of its own.
    window = settings.window if task.stage is Stage.HOST_PROBE else "0s"
    kubelet_root = settings.kubelet_root.rstrip("/")
    host_paths = {"sys": "/sys", "pod-resources": f"{kubelet_root}/pod-resources"}
    arguments = ["--host", "--root", HOST_ROOT, "--window", window, "--kubelet-root", literal(kubelet_root)]
    container = {
        "name": "probe",
        "image": operator.image,
        "command": ["trainready", "probe", *arguments],
        "env": [
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"},
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"},
        ],
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "256Mi"}},
        "securityContext": {"privileged": True, "runAsUser": 0, "readOnlyRootFilesystem": True},
        "volumeMounts": [
            {"name": name, "mountPath": HOST_ROOT + path, "readOnly": True}
            for name, path in host_paths.items()
        ],
    }
    pod = common_spec(operator, task.nodes, host_tolerations(spec)) | {
        "hostNetwork": True,
        "hostPID": True,
        "containers": [container],
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in host_paths.items()],
    }
    if runtime_class:
        pod["runtimeClassName"] = runtime_class
    return _pod(operator, task, spec, pod, settings.annotations)


def plain_host_probe(operator: OperatorSettings, task: Task, spec: CheckSpec) -> Json:
    """The host probe with nothing that calls on NVIDIA's runtime. The kernel log and sysfs need none."""
    pod = host_probe(operator, task, spec, None)
    pod["spec"]["containers"][0]["env"] = []
    annotations = pod["metadata"]["annotations"]
    pod["metadata"]["annotations"] = {k: v for k, v in annotations.items() if not _DEVICE_REQUEST.search(k)}
    return pod
