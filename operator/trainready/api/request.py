"""The trainready.io/run annotation.

Any new text requests a run. The words `nodes=a,b` and `jobs=namespace/name` narrow it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from trainready.api.names import RUN_ANNOTATION
from trainready.api.status import MAX_CHOSEN_NODES

MAX_BYTES = 4096
JOB = re.compile(r"([a-z0-9][a-z0-9-]{0,62})/([A-Za-z0-9][A-Za-z0-9._-]{0,252})")
"""A job's namespace and name. A pod group is named by a label, which may have capitals and underscores."""
ALL_NODES = "*"
"""In place of the nodes, where a request is for all of them and also names a job."""
_NODES, _JOBS = "nodes=", "jobs="


def request_of(annotations: Mapping[str, str]) -> str | None:
    """The request, cut so that the status that repeats it stays small."""
    return annotations.get(RUN_ANNOTATION, "").encode()[:MAX_BYTES].decode(errors="ignore") or None


def request_for(token: str, nodes: Sequence[str] = (), jobs: Sequence[str] = ()) -> str:
    lists = (key + ",".join(names) for key, names in ((_NODES, nodes), (_JOBS, jobs)) if names)
    return " ".join((token, *lists))


def _listed(request: str, key: str) -> Iterator[str]:
    """The names after a key. A request that was cut has none, since some would be lost."""
    for word in request.split() if len(request.encode()) < MAX_BYTES - 3 else ():
        yield from filter(None, word.removeprefix(key).split(",") if word.startswith(key) else ())


def chosen_nodes(request: str) -> tuple[str, ...]:
    names = set(_listed(request, _NODES))
    return () if ALL_NODES in names else tuple(sorted(names))


def chosen_jobs(request: str) -> tuple[str, ...]:
    """The jobs that a request names, as namespace/name."""
    return tuple(sorted(set(filter(JOB.fullmatch, _listed(request, _JOBS)))))


def is_narrowed(request: str) -> bool:
    """Whether a request is for some nodes. One that names none, or more than a run can list, is for all."""
    nodes = set(_listed(request, _NODES))
    return bool(nodes or chosen_jobs(request)) and ALL_NODES not in nodes and len(nodes) <= MAX_CHOSEN_NODES
