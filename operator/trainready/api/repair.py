"""A request for repair: the node annotation trainready.io/repair, and how a report shows its progress."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError

from trainready.api import names
from trainready.api.units import Time, cel
from trainready.findings import Model, OpenEnum, Reason, RepairAction, Text

REPAIR_ANNOTATION = f"{names.GROUP}/repair"
REBOOT_CONDITION = "TrainingRebootNeeded"
REPLACE_CONDITION = "TrainingReplacementNeeded"
CONDITIONS = (REBOOT_CONDITION, REPLACE_CONDITION)

LADDER = (RepairAction.RESET_GPU, RepairAction.REBOOT, RepairAction.REPLACE)
"""What a repair system can be asked for, the mildest first."""

_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = f"^({_WORD}([.]{_WORD})*/)?{_NAME}$"
_SHORT_PREFIX = "^([^/]{1,253}/)?[^/]*$"
_RESERVED = "^([^/]*[.])?(kubernetes|k8s|trainready)[.]io/"
_BAD_KEY = "must have label keys such as example.com/reboot"
_RESERVED_KEY = "must have no key under kubernetes.io, k8s.io or trainready.io"


def _with_usable_keys(labels: dict[str, str]) -> dict[str, str]:
    for key in labels:
        if not (re.fullmatch(_SHORT_PREFIX, key) and re.fullmatch(_KEY, key)):
            raise ValueError(f"{_BAD_KEY}, and {key!r} is none")
        if re.match(_RESERVED, key):
            raise ValueError(f"{_RESERVED_KEY}, and has {key!r}")
    return labels


Labels = Annotated[
    dict[str, Annotated[str, Field(pattern=f"^({_NAME})?$", max_length=63)]],
    Field(
        max_length=8,
        json_schema_extra=cel(
            (f"self.all(key, key.matches('{_SHORT_PREFIX}') && key.matches('{_KEY}'))", _BAD_KEY),
            (f"self.all(key, !key.matches('{_RESERVED}'))", _RESERVED_KEY),
        ),
    ),
    AfterValidator(_with_usable_keys),
]


class RepairRequest(Model):
    """What a check has asked a repair system for. It lives on the node, where every check counts it."""

    check: str
    action: RepairAction
    reason: Reason
    message: Text
    since: Time
    boot_id: str | None = None
    machine: str
    """The name of the machine's history."""
    labels: Labels = Field(default={})
    """The labels that trainready has set for it. One that the provider has removed stays listed."""
    replaced: Labels = Field(default={})
    """The values that those labels had before."""
    paused: bool = False
    """A GPU pod has started on the node in spite of its taint, so nothing is asked until it ends."""

    @property
    def condition(self) -> str | None:
        """The node condition that is to be True."""
        if self.paused:
            return None
        return REPLACE_CONDITION if self.action is RepairAction.REPLACE else REBOOT_CONDITION


def read_request(annotation: str | None) -> RepairRequest | None:
    """The request in the annotation, or None if it is damaged."""
    try:
        request = RepairRequest.model_validate_json(annotation) if annotation else None
    except ValidationError:
        return None
    return request if request and request.action in LADDER else None


def request_annotation(request: RepairRequest | None) -> str | None:
    return request.model_dump_json(exclude_defaults=True) if request else None


class RepairState(OpenEnum):
    NOT_TAINTED = "NotTainted"
    NODE_BUSY = "NodeBusy"
    CORDONED = "Cordoned"
    CONFIRMING = "Confirming"
    NO_HISTORY = "NoHistory"
    NOT_REPLACED = "NotReplaced"
    DAILY_LIMIT = "DailyLimit"
    BUDGET_FULL = "BudgetFull"
    REQUESTED = "Requested"
    RETESTING = "Retesting"


class RepairProgress(Model):
    """How far the node's repair has come."""

    action: RepairAction
    """The repair."""
    reason: Reason
    """The failure that calls for it."""
    state: RepairState
    """Requested while it is asked for, Retesting after it, and else what it waits for."""
    since: Time
    """When it entered that state."""
    message: Text
    """The state, as a sentence."""
