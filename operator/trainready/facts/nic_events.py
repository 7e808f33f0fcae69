"""What the NIC driver has logged about a card's firmware, and which of that still stands."""

from collections.abc import Iterable

from trainready.facts.bounded import Amount, Name
from trainready.facts.kernel_lines import NicState
from trainready.findings import Model

MAX_NIC_EVENTS = 32
FAULTS = {
    NicState.FATAL_ERROR: "a fatal error",
    NicState.NO_HEARTBEAT: "that the firmware's heartbeat stopped",
    NicState.COMMAND_TIMEOUT: "a command that the firmware never answered",
}
_ENDS = {NicState.STARTED: tuple(NicState), NicState.LATE_ANSWER: (NicState.COMMAND_TIMEOUT,)}


class NicEvent(Model):
    state: NicState
    address: Name
    seconds: Amount | None = None
    """When it was last logged, since boot."""

    @property
    def fault(self) -> bool:
        return self.state in FAULTS


class LastNicEvents:
    """The last event of each kind that no later one has ended, from events in the log's order."""

    def __init__(self) -> None:
        self.by_kind: dict[tuple[str, NicState], NicEvent] = {}

    def add(self, event: NicEvent) -> None:
        for state in (event.state, *_ENDS.get(event.state, ())):
            self.by_kind.pop((event.address, state), None)
        self.by_kind[event.address, event.state] = event


def standing(events: Iterable[NicEvent]) -> tuple[NicEvent, ...]:
    """The faults that stand, and then the latest of the rest, which may end a fault of an earlier probe."""
    last = LastNicEvents()
    for event in events:
        last.add(event)
    newest_first = list(last.by_kind.values())[::-1]
    return tuple(sorted(newest_first, key=lambda event: not event.fault)[:MAX_NIC_EVENTS])
