from collections.abc import Callable
from functools import cache
from typing import Any

from tests.probe.machine import host_facts
from tests.probe.nodes import Node
from trainready.facts.host import HostFacts
from trainready.findings import Assessment

Change = Callable[[Node], object]


@cache
def healthy(**kind: Any) -> HostFacts:
    return host_facts(Node(**kind))


def changed(change: Change, **kind: Any) -> Node:
    node = Node(**kind)
    change(node)
    return node


def said(assessment: Assessment, *fields: str) -> list[Any]:
    """The findings above Info: each one's reason, with the given fields if there are any."""
    found = [one for one in assessment.findings if one.severity != "Info"]
    return [(one.reason, *(getattr(one, name) for name in fields)) if fields else one.reason for one in found]


def template(
    limits: dict[str, Any] | None = None,
    *,
    env: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    container: dict[str, Any] | None = None,
    **spec: Any,
) -> dict[str, Any]:
    """A sound whole-node template, unless told otherwise."""
    main = {
        "name": "train",
        "resources": {"limits": {"nvidia.com/gpu": 8} | ({"rdma/ib": 8} if limits is None else limits)},
        "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    } | (container or {})
    pod = {"containers": [main], "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]} | spec
    return {"metadata": {"annotations": annotations or {}}, "spec": pod}
