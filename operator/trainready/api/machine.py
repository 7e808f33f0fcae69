"""A MachineHistory: what has happened to one machine, under whatever names. Only one that failed has one."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic import Field

from trainready.api import names
from trainready.api.report import NodeFinding
from trainready.api.units import Time
from trainready.findings import Model, OpenEnum, Reason, RepairAction, Text

HISTORY_KIND = "MachineHistory"

MAX_MACHINES = 2000
MAX_EVENTS = 32
KEPT_FOR = timedelta(days=30)


class Happening(OpenEnum):
    FAILED = "Failed"
    REQUESTED = "RepairRequested"
    RESET = "Reset"
    REBOOTED = "Rebooted"
    SERVICED = "Serviced"
    REPLACED = "Replaced"
    RETURNED = "Returned"
    PASSED = "Passed"
    RECURRING = "Recurring"
    RELEASED = "Released"


class MachineEvent(Model):
    """One entry of a machine's timeline."""

    time: Time
    """When it was noticed."""
    type: Happening
    """What happened."""
    node: str
    """The machine's name at that time."""
    reason: Reason | None = None
    """The failure that was found, or for which a repair was requested."""
    action: RepairAction | None = None
    """The repair that was requested."""
    boot_id: str | None = None
    """The boot in which it was requested."""
    message: Text | None = None
    """What was seen."""
    cordoned: bool = False
    """The failure began on a cordoned node, where someone may have been at work, and so does not count."""
    of_hardware: bool = False
    """A test has confirmed the failure, and it is not one of a cable, a setting or software."""


class Outage(Model):
    """A failure after which the machine has not passed yet."""

    check: str
    """The check whose pass ends it."""
    boot_id: str | None = None
    """The machine's latest boot."""
    findings: tuple[NodeFinding, ...] = ()
    """The worst open failures. A new Node on this machine starts with them."""


class MachineHistory(Model):
    """The machine's identity, and its failures and repairs of the last 30 days."""

    gpus: tuple[Text, ...] = ()
    """Its GPUs' UUIDs, or else their serials. A node with more than half of them is this machine."""
    node_name: str
    """Its latest name."""
    node_uid: str | None = None
    """The UID of that Node. It is unset once other hardware has taken the Node over."""
    boot_id: str | None = None
    """The boot in which those GPUs were read. They cannot change before the next."""
    failures: int = 0
    """How many of the events are failures."""
    outage: Outage | None = None
    recurring_since: Time | None = None
    """Since when it is held with RecurringFailures."""
    recurring_action: RepairAction | None = None
    """That finding's action."""
    events: tuple[MachineEvent, ...] = Field(default=(), max_length=MAX_EVENTS)
    """The timeline, oldest first."""

    def last(self, *types: Happening) -> MachineEvent | None:
        return next((event for event in reversed(self.events) if event.type in types), None)

    def after(self, *types: Happening) -> tuple[MachineEvent, ...]:
        """The events since the last of these types, or all of them if there is none."""
        start = max((index + 1 for index, event in enumerate(self.events) if event.type in types), default=0)
        return self.events[start:]

    def counted(self, kind: Happening, since: datetime) -> list[MachineEvent]:
        """The events that count against the machine. A new GPU, or a person's release, starts afresh."""
        events = self.after(Happening.SERVICED, Happening.RELEASED)
        return [event for event in events if event.type is kind and event.time > since and not event.cordoned]

    def with_events(self, events: tuple[MachineEvent, ...]) -> Self:
        """The history with these events. If they are too many, the oldest of the commonest type goes."""
        while len(events) > MAX_EVENTS:
            commonest = Counter(event.type for event in events).most_common(1)[0][0]
            oldest = next(index for index, event in enumerate(events) if event.type is commonest)
            events = (*events[:oldest], *events[oldest + 1 :])
        return self.replace(events=events, failures=sum(event.type is Happening.FAILED for event in events))

    def noting(self, kind: Happening, now: datetime, **details: Any) -> Self:
        event = MachineEvent(time=now.replace(microsecond=0), type=kind, node=self.node_name, **details)
        return self.with_events((*self.events, event))

    def without(self, event: MachineEvent | None) -> Self:
        return self.with_events(tuple(other for other in self.events if other is not event))


def history_object(name: str, history: MachineHistory) -> dict[str, Any]:
    """The object that the API stores. It has no owner, so that it outlives checks and Nodes."""
    return {
        "apiVersion": names.API_VERSION,
        "kind": HISTORY_KIND,
        "metadata": {"name": name},
        "status": history.model_dump(mode="json", exclude_defaults=True),
    }
