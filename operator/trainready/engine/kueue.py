"""Kueue's AdmissionChecks and Workloads, and what to answer them.

Only Workloads that hold quota and are not yet admitted are kept at all, so no answer can evict a running one.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from trainready.api import names
from trainready.api.units import seconds, timestamp
from trainready.engine.gates import OVERRIDE_ANNOTATION, CheckView
from trainready.facts.resources import gpu_container
from trainready.findings import one_line
from trainready.rig.task import Json

CONTROLLER = f"{names.GROUP}/health-check"
STEER_ANNOTATION = f"{names.GROUP}/steer"
HOLD_ANNOTATION = f"{names.GROUP}/hold-quota"
RETRY_ANNOTATION = f"{names.GROUP}/retry-after"

_DURATION = re.compile(r"([0-9]{1,5}[smh]){1,3}")
_OUR_FIELDS = ("name", "state", "message", "lastTransitionTime", "podSetUpdates")


@dataclass(frozen=True, slots=True)
class AdmissionCheck:
    name: str
    uid: str
    generation: int
    check: str
    active: Json | None = None
    """Its Active condition."""
    problem: str | None = None
    steer: bool = False
    hold_seconds: int = 120
    retry_seconds: int = 60


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    namespace: str
    resource_version: str
    reserved: datetime
    entries: tuple[Json, ...]
    gpu_pod_sets: tuple[str, ...]
    is_test: bool
    """It belongs to one of the operator's own MPIJobs."""


def _holding(body: Mapping[str, Any]) -> dict[str, Json]:
    conditions = (body.get("status") or {}).get("conditions") or ()
    return {condition["type"]: condition for condition in conditions if condition["status"] == "True"}


def _with_options(check: AdmissionCheck, annotations: Mapping[str, str]) -> AdmissionCheck:
    steer = annotations.get(STEER_ANNOTATION, "false")
    if steer not in ("true", "false"):
        return replace(check, problem=f'{STEER_ANNOTATION} must be "true" or "false"')
    durations = {HOLD_ANNOTATION: check.hold_seconds, RETRY_ANNOTATION: check.retry_seconds}
    for key in sorted(durations.keys() & annotations.keys()):
        if not _DURATION.fullmatch(annotations[key]):
            return replace(check, problem=f"{key} must be a duration such as 90s or 5m")
        durations[key] = int(seconds(annotations[key]))
    if not durations[RETRY_ANNOTATION]:  # Kueue would requeue in a tight loop.
        return replace(check, problem=f"{RETRY_ANNOTATION} must be at least 1s")
    return replace(
        check,
        steer=steer == "true",
        hold_seconds=durations[HOLD_ANNOTATION],
        retry_seconds=durations[RETRY_ANNOTATION],
    )


def admission_check_of(body: Mapping[str, Any]) -> AdmissionCheck | None:
    """None for another controller's."""
    metadata, spec = body["metadata"], body.get("spec") or {}
    if spec.get("controllerName") != CONTROLLER:
        return None
    parameters = spec.get("parameters") or {}
    conditions = (body.get("status") or {}).get("conditions") or ()
    active = next((condition for condition in conditions if condition["type"] == "Active"), None)
    check = AdmissionCheck(
        metadata["name"], metadata["uid"], metadata["generation"], parameters.get("name", ""), active
    )
    if (parameters.get("apiGroup"), parameters.get("kind")) != (names.GROUP, names.CHECK_KIND):
        problem = (
            f"spec.parameters must name a check, with apiGroup {names.GROUP} and kind {names.CHECK_KIND}"
        )
        return replace(check, problem=problem)
    return _with_options(check, metadata.get("annotations") or {})


def waiting_workload(body: Mapping[str, Any], own_namespace: str) -> Workload | None:
    metadata, spec, holding = body["metadata"], body.get("spec") or {}, _holding(body)
    entries = tuple((body.get("status") or {}).get("admissionChecks") or ())
    if (
        "QuotaReserved" not in holding
        or holding.keys() & {"Admitted", "Evicted", "Finished"}
        or not spec.get("active", True)
        or "deletionTimestamp" in metadata
        # After either of these Kueue takes the quota back and resets every entry.
        or any(entry.get("state") in ("Retry", "Rejected") for entry in entries)
    ):
        return None
    templates = {s.get("name", "main"): s.get("template") or {} for s in spec.get("podSets") or ()}
    labelled = (names.CHECK_LABEL in (t.get("metadata", {}).get("labels") or {}) for t in templates.values())
    return Workload(
        name=metadata["name"],
        namespace=metadata["namespace"],
        resource_version=metadata["resourceVersion"],
        reserved=datetime.fromisoformat(holding["QuotaReserved"]["lastTransitionTime"]),
        entries=entries,
        gpu_pod_sets=tuple(name for name, t in templates.items() if gpu_container(t.get("spec") or {})),
        is_test=metadata["namespace"] == own_namespace and any(labelled),
    )


def _was_deleted(admission: AdmissionCheck, check: CheckView | None) -> bool:
    """A check that was deleted gates nothing, so that uninstalling strands no job. A typo is not that."""
    if check:
        return check.deleting
    active = admission.active or {}
    named_since = active.get("observedGeneration") == admission.generation
    return active.get("status") == "True" and named_since


def active_condition(admission: AdmissionCheck, check: CheckView | None, now: datetime) -> Json:
    """Whether the gate can answer, whatever its answer is: False stops every ClusterQueue that uses it."""
    named = f"{names.CHECK_KIND} {admission.check}"
    if admission.problem:
        status, reason, message = "False", "InvalidParameters", admission.problem
    elif _was_deleted(admission, check):
        status, reason, message = "True", "CheckDeleted", f"{named} was deleted, so every Workload passes"
    elif check is None:
        status, reason, message = "False", "CheckNotFound", f"There is no {named}"
    else:
        status, reason, message = "True", "Active", f"Workloads wait until {named} is Ready"
        if admission.steer and not check.labels_nodes:
            message += ". They are not steered, because Observe mode labels no node"
    old = admission.active or {}
    return {
        "type": "Active",
        "status": status,
        "reason": reason,
        "message": message,
        "observedGeneration": admission.generation,
        "lastTransitionTime": old["lastTransitionTime"] if old.get("status") == status else timestamp(now),
    }


def _answer(workload: Workload, admission: AdmissionCheck, check: CheckView | None) -> Json:
    named = f"{names.CHECK_KIND} {admission.check}"
    if workload.is_test:
        return {"state": "Ready", "message": "trainready's own tests do not wait for their own result"}
    if admission.problem:
        return {"state": "Pending", "message": admission.problem}
    if _was_deleted(admission, check):
        return {"state": "Ready", "message": f"{named} was deleted, so nothing was checked"}
    if check is None:
        return {"state": "Pending", "message": f"There is no {named}"}
    if check.override:
        return {"state": "Ready", "message": f"{named} has {OVERRIDE_ANNOTATION}: {one_line(check.override)}"}
    if not check.ready:
        return {"state": "Pending", "message": f"{named} is not Ready: {check.message}"}
    answer: Json = {"state": "Ready", "message": f"{named} is Ready: {check.message}"}
    if admission.steer and check.labels_nodes and workload.gpu_pod_sets:
        passed = {names.PASSED_LABEL_PREFIX + admission.check: "true"}
        answer["podSetUpdates"] = [{"name": name, "nodeSelector": passed} for name in workload.gpu_pod_sets]
    return answer


def workload_entries(
    workload: Workload,
    admissions: Mapping[str, AdmissionCheck],
    checks: Mapping[str, CheckView],
    now: datetime,
) -> tuple[list[Json], datetime | None]:
    """All of our entries if any must change, else none; and when the Workload must give its quota back."""
    entries, deadlines, changed = [], [], False
    for entry in workload.entries:
        if (admission := admissions.get(entry["name"])) is None:
            continue
        old = {field: entry[field] for field in _OUR_FIELDS if field in entry}
        new = {"name": entry["name"]} | _answer(workload, admission, checks.get(admission.check))
        stays = new["state"] == old.get("state")
        new["lastTransitionTime"] = (stays and old.get("lastTransitionTime")) or timestamp(now)
        if new["state"] == "Pending":
            since = max(workload.reserved, datetime.fromisoformat(new["lastTransitionTime"]))
            deadline = since + timedelta(seconds=admission.hold_seconds)
            if now < deadline:
                deadlines.append(deadline)
            else:
                new |= {"state": "Retry", "requeueAfterSeconds": admission.retry_seconds}
                new["lastTransitionTime"] = timestamp(now)
        elif stays:
            new = old  # Kueue forbids a change of podSetUpdates while the state is Ready.
        changed |= new != old
        entries.append(new)
    return entries if changed else [], min(deadlines, default=None)
