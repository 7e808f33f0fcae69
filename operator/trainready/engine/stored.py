"""A report as the object that the API stores."""

import hashlib
import json
from collections.abc import Iterator

from trainready.api import names
from trainready.api.report import ReportStatus
from trainready.rig.task import Json, owner_reference

MAX_REPORT_BYTES = 16 * 1024
_METADATA_BYTES = 1500


def report_name(check: str, node: str) -> str:
    """Readable, and with a hash, since check `a-b` on node `c` is not check `a` on node `b-c`."""
    digest = hashlib.sha256(f"{check}/{node}".encode()).hexdigest()[:6]
    return f"{f'{check}-{node}'[:240].rstrip('.-')}-{digest}"


def status_json(status: ReportStatus) -> Json:
    return {"verdict": status.verdict} | status.model_dump(mode="json", exclude_defaults=True)


def _ever_smaller(status: ReportStatus) -> Iterator[ReportStatus]:
    """What only people read goes first. What the engine decides by stays."""
    yield status
    last = len(status.trials) - 1
    status = status.but(trials=tuple(t if i == last else t.but(log=()) for i, t in enumerate(status.trials)))
    yield status
    status = status.but(findings=tuple(f.but(workloads=None) for f in status.findings[:4]))
    yield status
    status = status.but(evidence=status.evidence.but(earlier_host=None), history=status.history[-3:])
    yield status
    yield status.but(
        trials=tuple(t.but(log=(), rails=()) for t in status.trials), findings=status.findings[:2]
    )


def report_object(check: str, uid: str, node: str, status: ReportStatus) -> Json:
    for smaller in _ever_smaller(status):
        stored = status_json(smaller)
        size = len(json.dumps(stored, separators=(",", ":"), ensure_ascii=False).encode())
        if size <= MAX_REPORT_BYTES - _METADATA_BYTES:
            break
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.REPORT_KIND,
        "metadata": {
            "name": report_name(check, node),
            "labels": {names.CHECK_LABEL: check},
            "ownerReferences": [owner_reference(check, uid)],
        },
        "spec": {"check": check, "nodeName": node},
        "status": stored,
    }
