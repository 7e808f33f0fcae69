"""NICs whose firmware has failed, by the kernel log. Such a port may still read as ACTIVE."""

from collections.abc import Sequence

from trainready.facts.host import HostFacts, Nic
from trainready.facts.kernel_lines import NicState
from trainready.facts.nic_events import FAULTS, NicEvent
from trainready.findings import Assessment, Finding, Reason, RepairAction, finding
from trainready.rules.common import judged
from trainready.rules.network.links import present
from trainready.rules.network.rails import Shape

QUIET_SECONDS = 600
"""How long after a stall a NIC that works counts as sound."""
# The driver logs no end of these if the firmware simply goes on.
_STALLS = (NicState.COMMAND_TIMEOUT, NicState.NO_HEARTBEAT)
# mlx5 asks the firmware at each read of this counter, and the read fails without an answer. Those of
# ethtool keep their last values instead.
_FROM_THE_FIRMWARE = "port_rcv_errors"
_COOLING = (
    "Have the card's cooling checked, then reboot the node. `mget_temp -d DEVICE` shows its temperature."
)


def firmware_failure(name: str, events: Sequence[NicEvent], rail: int | None = None) -> Finding | None:
    """The finding for one NIC's standing events."""
    states = {event.state for event in events}
    what = next((words for state, words in FAULTS.items() if state in states), None)
    if what is None:
        return None
    message = f"The driver of {name if rail is None else f'{name} on rail {rail}'} logged {what}"
    found = finding(Reason.NIC_HARDWARE_ERROR, f"{message}, and no recovery since.", device=name, rail=rail)
    if NicState.OVERHEATED in states:
        message += ". The card is overheated."
        return found.replace(message=message, fix=_COOLING, action=RepairAction.INSPECT)
    return found


def _standing(host: HostFacts, nic: Nic) -> list[NicEvent]:
    """The NIC's events, without the old stalls of one whose port is up and whose firmware answers."""
    works = nic.up and _FROM_THE_FIRMWARE in nic.counters

    def is_over(event: NicEvent) -> bool:
        old = event.seconds is not None and event.seconds + QUIET_SECONDS <= (host.uptime_seconds or 0)
        return bool(works and old and event.state in _STALLS)

    return [event for event in host.nic_events if nic.has_function(event.address) and not is_over(event)]


def assess_nic_events(host: HostFacts, shape: Shape) -> Assessment:
    nics = present(shape)
    findings = (
        firmware_failure(nic.name, _standing(host, nic), rail)
        for rail, nic in (nics if any(event.fault for event in host.nic_events) else ())
    )
    complete = host.xids is not None and shape.sure and len(nics) == len(shape.nics)
    return judged(Reason.NIC_HARDWARE_ERROR, filter(None, findings), complete=complete)
